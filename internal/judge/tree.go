package judge

import (
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
)

// maxLinks is the kernel's own bound.
const maxLinks = 40

// Resolve follows links as they will be followed once fsys is the root, and
// returns a path that has none.
func Resolve(fsys fs.FS, name string) (string, fs.FileInfo, error) {
	at, rest := ".", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(".", path.Join("/", at, rest[0]))
		rest = rest[1:]
		info, err := fs.Lstat(fsys, next)
		if err != nil {
			return "", nil, err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			at = next
			continue
		}
		target, err := fs.ReadLink(fsys, next)
		if err != nil {
			return "", nil, err
		}
		if links++; links > maxLinks {
			return "", nil, &fs.PathError{Op: "resolve", Path: name, Err: fs.ErrNotExist}
		}
		if path.IsAbs(target) {
			at = "."
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	info, err := fs.Lstat(fsys, at)
	return at, info, err
}

// tree is an image's files. Its methods treat an unreadable file as absent, and
// errorRecordingFS keeps the error.
type tree struct {
	fs.FS
	heads *Heads
	// lists caches directory listings, since each kernel candidate reads the same few directories.
	lists map[string][]string
}

func newTree(fsys fs.FS, heads *Heads) tree {
	if heads.judged == nil {
		heads.judged = map[initramfsKey]initramfs{}
	}
	return tree{fsys, heads, map[string][]string{}}
}

func (t tree) exists(name string) bool {
	_, _, err := Resolve(t.FS, name)
	return err == nil
}

// file returns the resolved path of the first name that is a regular file with
// something in it, or "".
func (t tree) file(names ...string) string {
	for _, name := range names {
		if resolved, info, err := Resolve(t.FS, name); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			return resolved
		}
	}
	return ""
}

// head returns up to n bytes. A tree that was only scanned may have fewer.
func (t tree) head(name string, n int64) []byte {
	f, err := t.Open(t.file(name))
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, n))
	return data
}

// readsWhole reports whether the file is available in full, so that lines returns all of it.
func (t tree) readsWhole(name string) bool {
	_, info, err := Resolve(t.FS, name)
	return err == nil && info.Size() > 0 && info.Size() == int64(len(t.head(name, maxText)))
}

func (t tree) list(dir string) []string {
	resolved, info, err := Resolve(t.FS, dir)
	if err != nil || !info.IsDir() {
		return nil
	}
	names, ok := t.lists[resolved]
	if !ok {
		entries, _ := fs.ReadDir(t.FS, resolved)
		for _, e := range entries {
			names = append(names, e.Name())
		}
		t.lists[resolved] = names
	}
	return names
}

// program finds an executable in the usual directories.
func (t tree) program(names ...string) string {
	for _, name := range names {
		for _, dir := range []string{"usr/sbin", "usr/bin", "sbin", "bin", "usr/local/sbin", "usr/local/bin"} {
			if found := t.file(dir + "/" + name); found != "" && t.executable(found) {
				return found
			}
		}
	}
	return ""
}

func (t tree) executable(resolved string) bool {
	info, err := fs.Lstat(t.FS, resolved)
	return err == nil && info.Mode()&0o111 != 0
}

// text returns a small text file, without a byte order mark or CRLF line endings.
func (t tree) text(name string) string {
	return strings.ReplaceAll(strings.TrimPrefix(string(t.head(name, maxText)), "\ufeff"), "\r\n", "\n")
}

// lines returns the lines of a small text file that are not comments.
func (t tree) lines(name string) []string {
	var lines []string
	for line := range strings.Lines(t.text(name)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

func (t tree) fstab() []fstab.Entry { return fstab.Parse(t.text("etc/fstab")) }

// variables reads a file of shell assignments, such as os-release.
func (t tree) variables(name string) map[string]string {
	vars := map[string]string{}
	for _, line := range t.lines(name) {
		if key, value, ok := strings.Cut(line, "="); ok {
			vars[strings.TrimSpace(key)] = unquote(strings.TrimSpace(value))
		}
	}
	return vars
}

// unquote reads a value as a shell would, and expands nothing.
func unquote(s string) string {
	var out []byte
	var quote byte
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '\\' && i+1 < len(s) && (quote == 0 || quote == '"' && strings.IndexByte("\"\\$`", s[i+1]) >= 0):
			i++
			out = append(out, s[i])
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == ' ' || c == '\t'):
			rest := strings.TrimLeft(s[i:], " \t")
			if strings.HasPrefix(rest, "#") {
				return string(out)
			}
			end := len(s) - len(rest)
			out, i = append(out, s[i:end]...), end-1
		default:
			out = append(out, c)
		}
	}
	return string(out)
}
