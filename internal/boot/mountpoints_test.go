package boot

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func wantMountPoints(t *testing.T, files map[string]string, masked string, want mountPoints) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		testenv.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		testenv.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	if masked != "" {
		testenv.Check(t, os.Symlink("/dev/null", filepath.Join(dir, masked)))
	}
	if got := findMountPoints(dir+"/node", dir+"/image"); !slices.Equal(got.all, want.all) || !slices.Equal(got.own, want.own) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMountPointsAreTheFstabLinesThatMountAtBoot(t *testing.T) {
	const image = "/dev/sda3 /home ext4 defaults 0 0\n"
	const node = image + "\n# LABEL=a /root\n  LABEL=b\t/srv/ xfs defaults\r\nLABEL=c /opt ext4 noauto\nLABEL=d /mnt ext4 noauto,x-systemd.automount\nstray\n"
	wantMountPoints(t, map[string]string{"image/etc/fstab": image, "node/fstab": node}, "",
		mountPoints{all: []string{"/home", "/srv", "/mnt"}, own: []string{"/srv", "/mnt"}})
}

func TestAMountPointMayHaveASpace(t *testing.T) {
	want := []string{"/mnt/my data"}
	wantMountPoints(t, map[string]string{"node/fstab": `LABEL=a /mnt/my\040data ext4`}, "", mountPoints{all: want, own: want})
}

func TestMountPointsAreTheEnabledUnits(t *testing.T) {
	const node, usr, text = "node/systemd/system/", "image/usr/lib/systemd/system/", "[Mount]\nWhat=LABEL=a\n"
	wantMountPoints(t, map[string]string{
		// The node's own, and one of the image's that the node has enabled.
		node + "usr-local.mount": text, node + "local-fs.target.requires/usr-local.mount": "",
		usr + "srv.mount": text, node + "local-fs.target.wants/srv.automount": "",
		// The image's.
		usr + "mnt.mount": text, usr + "local-fs.target.wants/mnt.mount": "",
		// Not enabled, gone, and masked.
		node + "opt.mount": text, node + "local-fs.target.wants/home.mount": "",
		usr + "tmp.mount": text, usr + "local-fs.target.wants/tmp.mount": "",
	}, node+"tmp.mount", mountPoints{all: []string{"/srv", "/usr/local", "/mnt"}, own: []string{"/srv", "/usr/local"}})
}
