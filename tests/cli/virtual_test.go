package cli_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func diskNamed(t *testing.T, name string) *rig.Disk {
	testenv.Need(t, "qemu-img")
	d := rig.NewDisk(t)
	d.Path = filepath.Join(filepath.Dir(d.Path), name)
	return d
}

func wantAlone(t *testing.T, d *rig.Disk) {
	t.Helper()
	if got := names(t, filepath.Dir(d.Path)); !slices.Equal(got, []string{filepath.Base(d.Path)}) {
		t.Errorf("its directory has %q", got)
	}
}

func TestInstallWritesTheFormatThatTheNameAsksFor(t *testing.T) {
	t.Parallel()
	v1 := release(t, "1", shipped)
	for name, format := range map[string]string{"a:b,c.qcow2": "qcow2", "node.vhd": "vpc", "node.VHDX": "vhdx", "node.vmdk": "vmdk"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			d, raw := diskNamed(t, name), rig.NewDisk(t)
			d.Expect(0, "installed/installed", "install", v1, "--size", "2147483000")
			wantAlone(t, d)
			var about struct {
				Size int64 `json:"virtual-size"`
			}
			testenv.Check(t, json.Unmarshal([]byte(testenv.Run(t, "qemu-img", "info", "-f", format, "--output=json", d.Path)), &about))
			if about.Size != 2<<30 {
				t.Errorf("it holds %d bytes", about.Size)
			}
			d.Run("status").Want(t, 2, "qemu-img convert -f "+format)
			testenv.Run(t, "qemu-img", "convert", "-f", format, "-O", "raw", d.Path, raw.Path)
			raw.Run("verify").Want(t, 0, "1, ok")
			raw.Run("doctor").Want(t, 0)
		})
	}
}

func TestAVirtualDiskIsReplacedOnlyByAWholeOne(t *testing.T) {
	t.Parallel()
	v1, d := release(t, "1", shipped), diskNamed(t, "node.qcow2")
	testenv.Check(t, os.WriteFile(d.Path, []byte("precious"), 0o600))
	d.Expect(2, "error/disk-not-empty", "install", v1)
	d.Want(3, "install", testimage.OS("1").Without("usr/lib/systemd/systemd").Layout(t), "--yes")
	d.Expect(2, "error/bad-size", "install", v1, "--yes", "--size", "3000T")

	// QEMU holds this lock on the disk of a running guest.
	guest, err := os.Open(d.Path)
	testenv.Check(t, err)
	testenv.Check(t, unix.FcntlFlock(guest.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: 100, Len: 1}))
	d.Expect(1, "error/disk-in-use", "install", v1, "--yes")
	testenv.Check(t, guest.Close())

	// In a mount namespace of its own, the program is first missing, and then fails.
	tool, err := exec.LookPath("qemu-img")
	testenv.Check(t, err)
	for standIn, said := range map[string]string{"/dev/null": "qemu-img is missing: install the package qemu-utils", "/bin/false": "is not written: qemu-img"} {
		rig.Capture(t, exec.Command("unshare", "--mount", "sh", "-c", `mount --bind "$0" "$1" && shift && exec "$@"`,
			standIn, tool, testenv.Binary(t), "install", v1, "--yes", "--size", "2G", "--disk", d.Path)).Want(t, 1, said)
	}
	if wantAlone(t, d); read(t, d.Path) != "precious" {
		t.Fatal("the file was changed")
	}

	for _, left := range []string{".partial", ".raw.partial"} {
		testenv.Check(t, os.WriteFile(d.Path+left, []byte("of a killed run"), 0o644))
	}
	d.Expect(0, "installed/installed", "install", v1, "--yes", "--size", "2G")
	wantAlone(t, d)
	testenv.Run(t, "qemu-img", "check", "-f", "qcow2", d.Path)
	if info, err := os.Stat(d.Path); err != nil || info.Mode() != 0o600 {
		t.Errorf("it is %v, %v", info, err)
	}
	diskNamed(t, "node.vhd").Expect(2, "error/usage", "install", v1, "--sector-size", "4096")
	diskNamed(t, "missing/node.vhd").Expect(2, "error/not-a-disk", "install", v1)
}

func TestARawDiskOpensUnderAnyName(t *testing.T) {
	t.Parallel()
	d := diskNamed(t, "node.qcow2")
	testenv.Check(t, os.Rename(rig.Install(t, release(t, "1", shipped), api.AB).Path, d.Path))
	d.WantState("*1:good")
}

func TestInstallPersistsWithNoSecondTrial(t *testing.T) {
	t.Parallel()
	v1, d := release(t, "1", shipped), rig.NewDisk(t)
	for path, said := range map[string]string{"data": "absolute", "/usr": "must come from the image", "/etc/app": "cannot be listed", "/usr/lib/modules/x": "cannot persist", "": "persist"} {
		d.Run("install", v1, "--persist", path).Want(t, 2, said)
	}
	d.Run("install", v1, "--persist", "/a", "--etc", tree(t, "osupgrade/config.d/50.yaml", "persist: [/b]\n")).Want(t, 2, "in one place")
	d.Want(0, "install", v1, "--size", "2G", "--persist", "/data/", "--persist", "/usr/share/app,1")
	d.Root(1, func(root string) {
		if info := read(t, root+"/.osupgrade/deployment.json"); !strings.Contains(info, `"/data"`) || len(names(t, root+"/usr/share/app,1")) > 0 {
			t.Errorf("the deployment is %s", info)
		}
	})
	if settings := d.Read(partition.Data, "deployments/1/etc/osupgrade/config.d/00-install.yaml"); !strings.Contains(settings, "/usr/share/app,1") {
		t.Errorf("the settings are %s", settings)
	}
	d.Expect(0, "unchanged/up-to-date", "upgrade")
}
