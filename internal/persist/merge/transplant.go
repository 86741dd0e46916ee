package merge

import (
	"path/filepath"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// Transplant copies a path, with everything below it, from one tree over the same path in
// another. Parent directories that already exist there keep their attributes.
func Transplant(to, from, name string) error { return transplant(to, from, name, loadTree) }

// TransplantEmpty is like Transplant, but does not copy what is below the path.
func TransplantEmpty(to, from, name string) error { return transplant(to, from, name, loadOne) }

func transplant(to, from, name string, loadLast func(string) (*entry, error)) (err error) {
	top := &entry{children: map[string]*entry{}}
	at, parts := top, strings.Split(name, "/")
	for i, part := range parts {
		source := filepath.Join(from, filepath.Join(parts[:i+1]...))
		if i < len(parts)-1 {
			at.children[part], err = loadOne(source + "/.")
		} else {
			at.children[part], err = loadLast(source)
		}
		if at = at.children[part]; err != nil {
			return err
		}
	}
	copied := filepath.Join(to, name)
	return top.overlay(to, func(e *entry, dir string) error {
		if subpath.Within(dir, copied) {
			return e.setAttributes(dir)
		}
		return nil
	})
}
