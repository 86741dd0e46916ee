package subpath_test

import (
	"path"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

func TestWithin(t *testing.T) {
	for _, c := range []struct {
		name string
		dirs []string
		want bool
	}{
		{"/var", []string{"/var"}, true},
		{"/var/lib", []string{"/etc", "/var"}, true},
		{"/var/lib", []string{"/var/"}, true},
		{"/var", []string{"/"}, true},
		{"var/lib", []string{"."}, true},
		{"/variant", []string{"/var"}, false},
		{"/var", []string{"/var/lib"}, false},
		{"/var", nil, false},
	} {
		if got := subpath.Within(c.name, c.dirs...); got != c.want {
			t.Errorf("Within(%q, %q) is %v", c.name, c.dirs, got)
		}
	}
}

func FuzzWithinAgreesWithRel(f *testing.F) {
	f.Add("var/lib", "var")
	f.Add("variant", "var")
	f.Add("..var", "")
	f.Fuzz(func(t *testing.T, name, dir string) {
		name, dir = path.Clean("/"+name), path.Clean("/"+dir)
		rel, err := filepath.Rel(dir, name)
		if want := err == nil && filepath.IsLocal(rel); subpath.Within(name, dir) != want {
			t.Errorf("Within(%q, %q) is %v, and the way there is %q", name, dir, !want, rel)
		}
	})
}
