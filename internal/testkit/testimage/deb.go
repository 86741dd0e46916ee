package testimage

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// ProbePackage is /usr/share/probe.deb, whose program takes over an alternative, as gawk does.
func ProbePackage(tb testing.TB) File {
	tb.Helper()
	dir := tb.TempDir()
	for name, content := range map[string]string{
		"DEBIAN/control":  "Package: probe\nVersion: 1\nArchitecture: all\nMaintainer: nobody <nobody@example.org>\nDescription: a tool\n",
		"DEBIAN/postinst": "#!/bin/sh\nupdate-alternatives --install /usr/bin/awk awk /usr/bin/probe 99\n",
		"usr/bin/probe":   "#!/bin/sh\necho probing\n",
	} {
		testenv.Check(tb, os.MkdirAll(filepath.Dir(dir+"/root/"+name), 0o755))
		testenv.Check(tb, os.WriteFile(dir+"/root/"+name, []byte(content), 0o755))
	}
	testenv.Run(tb, "dpkg-deb", "-Zgzip", "--build", dir+"/root", dir+"/probe.deb")
	data, err := os.ReadFile(dir + "/probe.deb")
	testenv.Check(tb, err)
	return File{Path: "usr/share/probe.deb", Data: string(data)}
}
