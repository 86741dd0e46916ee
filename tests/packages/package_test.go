package packages_test

import (
	"debug/elf"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/rig"
	"github.com/osupgrade/osupgrade/tests/vm"
)

func TestMakePackage(t *testing.T) { checkPackages(t, runtime.GOARCH) }

// A second architecture takes minutes to compile.
func TestMakePackageForBothArchitectures(t *testing.T) {
	vm.Long(t)
	checkPackages(t, "amd64 arm64")
}

func checkPackages(t *testing.T, arches string) {
	testenv.NeedRoot(t)
	testenv.Need(t, "dpkg", "rpm", "skopeo", "umoci")
	dist := t.TempDir()
	runMake(t, "package", "DIST="+dist, "ARCHES="+arches)
	one := func(pattern string) string {
		files, _ := filepath.Glob(filepath.Join(dist, pattern))
		if len(files) != 1 {
			t.Fatalf("%s matches %q", pattern, files)
		}
		return files[0]
	}
	all, err := os.ReadDir(dist)
	testenv.Check(t, err)
	if checked := testenv.Run(t, "env", "-C", dist, "sha256sum", "--check", "SHA256SUMS"); strings.Count(checked, ": OK") != len(all)-1 {
		t.Errorf("of %d files, these have checksums:\n%s", len(all), checked)
	}

	for _, a := range []struct {
		name, rpm string
		machine   elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		if !strings.Contains(arches, a.name) {
			continue
		}
		t.Run(a.name, func(t *testing.T) {
			deb, rpm, tarball, image := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
			testenv.Run(t, "dpkg", "--root="+deb, "--log=/dev/null", "--force-depends,architecture", "--install", one("*_"+a.name+".deb"))
			testenv.Run(t, "rpm", "--root", rpm, "--nodeps", "--ignorearch", "--install", one("*."+a.rpm+".rpm"))
			testenv.Run(t, "tar", "-C", tarball, "--strip-components=1", "-xf", one("*_"+a.name+".tar.gz"))
			archive := "oci-archive:" + one("*_image.tar")
			single := "oci:" + t.TempDir() + ":job"
			testenv.Run(t, "skopeo", "--insecure-policy", "--override-arch", a.name, "copy", archive, single)
			testenv.Run(t, "umoci", "raw", "unpack", "--image", strings.TrimPrefix(single, "oci:"), image+"/root")

			for _, prefix := range []string{deb + "/usr", rpm + "/usr", tarball} {
				wantComplete(t, prefix)
				testenv.Run(t, "cmp", prefix+"/bin/osupgrade", image+"/root/usr/bin/osupgrade")
				if a.name == runtime.GOARCH {
					wantWorking(t, prefix)
				}
			}
			program, err := elf.Open(image + "/root/usr/bin/osupgrade")
			testenv.Check(t, err)
			defer program.Close()
			if program.Machine != a.machine || program.Section(".interp") != nil {
				t.Errorf("it is no static program for %s", a.name)
			}
			var config struct{ Config struct{ Entrypoint []string } }
			testenv.Check(t, json.Unmarshal([]byte(testenv.Run(t, "skopeo", "inspect", "--config", single)), &config))
			if !slices.Equal(config.Config.Entrypoint, []string{"/usr/bin/osupgrade"}) {
				t.Errorf("the image starts %q", config.Config.Entrypoint)
			}
		})
	}
	rig.Run(t, "inspect", "oci-archive:"+one("*_image.tar")).Want(t, 3, "kernel")
}
