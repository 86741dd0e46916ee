// Package subpath tells whether one path lies below another. It compares text, and follows no link.
package subpath

import "strings"

// Within reports whether the clean path name is one of dirs, or lies below one.
// The roots "/" and "." contain every path.
func Within(name string, dirs ...string) bool {
	for _, dir := range dirs {
		rest, ok := strings.CutPrefix(name, strings.TrimSuffix(dir, "/"))
		if dir == "/" || dir == "." || ok && (rest == "" || rest[0] == '/') {
			return true
		}
	}
	return false
}
