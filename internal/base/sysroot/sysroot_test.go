package sysroot

import (
	"errors"
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestLinksStayInTheSystem(t *testing.T) {
	s := System{Etc: t.TempDir(), Root: t.TempDir()}
	file := s.Root + "/usr/share/os/file"
	testenv.Check(t, errors.Join(os.MkdirAll(s.Root+"/usr/share/os", 0o755), os.WriteFile(file, nil, 0o644)))
	for link, target := range map[string]string{"absolute": "/usr/share/os/file", "relative": "../usr/share/os/file", "dir": "/usr/share/os", "broken": "/usr/bin/env"} {
		testenv.Check(t, os.Symlink(target, s.Etc+"/"+link))
	}
	for _, name := range []string{"/usr/share/os/file", "/etc/absolute", "/etc/relative", "/etc/dir/file", s.Etc + "/absolute"} {
		if path, found, err := s.Find(name); path != file || !found {
			t.Errorf("%s is %s, %v", name, path, err)
		}
	}
	for name, broken := range map[string]bool{"/etc/passwd": false, "/usr/bin/env": false, "/etc/dir/other": false, "/etc/broken": true, "/etc/broken/file": true} {
		if path, found, err := s.Find(name); found || (err != nil) != broken {
			t.Errorf("%s is %s, %t, %v", name, path, found, err)
		}
	}
}
