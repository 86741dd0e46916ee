package boot

import (
	"os"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestOwnMountsAreTheNodesThatMountAtBoot(t *testing.T) {
	const image = "/dev/sda3 /home ext4 defaults 0 0\n"
	const node = image + "\n# LABEL=a /root\n  LABEL=b\t/srv/ xfs defaults\r\nLABEL=c /opt ext4 noauto\nLABEL=d /mnt ext4 noauto,x-systemd.automount\nstray\n"
	dir := t.TempDir()
	testenv.Check(t, os.WriteFile(dir+"/image", []byte(image), 0o644))
	testenv.Check(t, os.WriteFile(dir+"/node", []byte(node), 0o644))
	if got := ownMounts(dir+"/node", dir+"/image"); !slices.Equal(got, []string{"/srv", "/mnt"}) {
		t.Errorf("got %q", got)
	}
}
