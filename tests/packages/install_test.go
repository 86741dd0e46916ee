// Package packages_test checks what make install and make package deliver.
package packages_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/boot/units"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/rig"
)

const checkout = "../.."

func runMake(t *testing.T, args ...string) {
	t.Helper()
	testenv.Run(t, "make", append([]string{"-C", checkout}, args...)...)
}

func TestMakeInstall(t *testing.T) {
	dest := filepath.Join(t.TempDir(), "with space")
	runMake(t, "install", "DESTDIR="+dest, "PREFIX=/opt/os")
	wantComplete(t, dest+"/opt/os")
	wantWorking(t, dest+"/opt/os")
}

// wantComplete needs no program of the tree to run.
func wantComplete(t *testing.T, prefix string) {
	t.Helper()
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(prefix, name))
		testenv.Check(t, err)
		return string(data)
	}
	names, err := fs.Glob(units.Files, "*")
	testenv.Check(t, err)
	for _, name := range names {
		if embedded, _ := units.Files.ReadFile(name); read("lib/systemd/system/"+name) != string(embedded) {
			t.Errorf("%s is not the one that early boot installs", name)
		}
	}
	for _, name := range []string{
		"bash-completion/completions/osupgrade", "zsh/site-functions/_osupgrade", "fish/vendor_completions.d/osupgrade.fish",
		"doc/osupgrade/config.example.yaml",
	} {
		if !strings.Contains(read("share/"+name), "osupgrade") {
			t.Errorf("%s is not about osupgrade", name)
		}
	}
	for page, word := range map[string]string{"": "osupgrade-upgrade", "-job": "stage-only", "-agent": "agent", "-confirm": "health", "-fleet-status": "kubeconfig"} {
		if text := testenv.Run(t, "zcat", prefix+"/share/man/man1/osupgrade"+page+".1.gz"); !strings.Contains(text, word) {
			t.Errorf("the man page osupgrade%s lacks %q:\n%s", page, word, text)
		}
	}
}

// wantWorking uses the tree from an empty directory, with an empty environment.
func wantWorking(t *testing.T, prefix string) {
	t.Helper()
	run := func(args ...string) rig.Output {
		cmd := exec.Command(prefix+"/bin/osupgrade", args...)
		cmd.Dir, cmd.Env = t.TempDir(), []string{}
		return rig.Capture(t, cmd)
	}
	run("config", "--config", prefix+"/share/doc/osupgrade/config.example.yaml").Want(t, 0, "Europe/Berlin")
	if out := run("version").Want(t, 0, "linux/"); strings.Contains(out.Stdout, "unknown") && isGitClone() {
		t.Errorf("the build has no name: %v", out)
	}
	disk := rig.NewDisk(t)
	run("install", testimage.OS("1.0").Layout(t), "--disk", disk.Path, "--size", "2G").Want(t, 0)
	run("upgrade", testimage.OS("2.0").Layout(t), "--disk", disk.Path).Want(t, 0)
	run("verify", "--disk", disk.Path).Want(t, 0)
	disk.WantState("*2:trial 1:good")
}

func isGitClone() bool { return exec.Command("git", "describe", "--always").Run() == nil }

func TestAMissingToolIsNamedBeforeAnythingIsTouched(t *testing.T) {
	image := testimage.OS("1.0").Layout(t)
	for _, c := range []struct{ hide, named string }{
		{"mke2fs", "e2fsprogs"}, {"mkfs.btrfs", "btrfs-progs"}, {"grub-mkimage", "grub-common"}, {"/usr/lib/grub", "grub-efi-"},
	} {
		disk := rig.NewDisk(t)
		hide := `mount --bind /dev/null "$(command -v "$0")"`
		if filepath.IsAbs(c.hide) {
			hide = `mount -t tmpfs none "$0"`
		}
		// Only this one run's mount namespace lacks it.
		rig.Capture(t, exec.Command("unshare", "--mount", "--propagation=private", "sh", "-c", hide+` && exec "$@"`, c.hide,
			testenv.Binary(t), "install", image, "--layout", "snapshot", "--disk", disk.Path)).Want(t, 1, c.named)
		if _, err := os.Stat(disk.Path); err == nil {
			t.Errorf("without %s the disk was made", c.hide)
		}
	}
}

func TestPackageVersionsSortAsTheHistoryDoes(t *testing.T) {
	history := []string{"1a2b3c4", "v0.1.0", "v1.2.0-rc.1", "v1.2.0-rc.1-2-gfffffff", "v1.2.0", "v1.2.0-3-gfffffff", "v1.2.0-3-gfffffff-dirty", "v1.2.0-10-g1111111", "1.10.0"}
	var versions []string
	for _, described := range history {
		versions = append(versions, strings.TrimSpace(testenv.Run(t, checkout+"/packaging/version", described)))
	}
	for pair := range len(versions) - 1 {
		older, newer := versions[pair], versions[pair+1]
		testenv.Run(t, "dpkg", "--compare-versions", older, "lt", newer)
		if order := testenv.Run(t, "rpm", "--eval", `%{lua:print(rpm.vercmp("`+older+`", "`+newer+`"))}`); order != "-1\n" {
			t.Errorf("rpm does not put %s before %s", older, newer)
		}
	}
	if !slices.Contains(versions, "1.2.0") {
		t.Errorf("a release is not spelt as its tag: %q", versions)
	}
}
