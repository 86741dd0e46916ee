package adopted

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// releasedHook is what every release has written, and expects to find, on a machine with btrfs and an ESP.
const releasedHook = `if [ -z "$osupgrade_skip" ]; then
	search --no-floppy --fs-uuid --set=osupgrade_device 1
	set osupgrade_top="($osupgrade_device)"
	if [ -d "$osupgrade_top/@/boot/osupgrade" ]; then set osupgrade_top="$osupgrade_top/@"; fi
	set osupgrade_boot="$osupgrade_top/boot"
	set osupgrade_trees="$osupgrade_top/osupgrade/deployments"
	insmod part_gpt
	insmod part_msdos
	insmod fat
	search --no-floppy --fs-uuid --set=osupgrade_esp 2
	set osupgrade_menu="$osupgrade_boot/grub2/grub.cfg"
	set osupgrade_entries="$osupgrade_boot/osupgrade/entries"
	set osupgrade_env="($osupgrade_esp)/osupgrade/grub/grubenv"
	if [ -f "($osupgrade_esp)/osupgrade/grub/grub.cfg" ]; then source "($osupgrade_esp)/osupgrade/grub/grub.cfg"; fi
fi
`

func TestTheHookIsTheOneThatOlderReleasesExpect(t *testing.T) {
	r := Record{Root: volume.Volume{UUID: "1", Subvolume: "@"}, ESP: &volume.Volume{UUID: "2"}, Menu: "grub2/grub.cfg"}
	if diff := cmp.Diff(releasedHook, r.hook()); diff != "" {
		t.Error(diff)
	}
}

func TestASecondAdoptionUpdatesOnlyAnOlderScript(t *testing.T) {
	for revision, wantKept := range map[int]bool{2: false, 999: true} {
		m := begun(t, files{"boot/grub/grub.cfg": menu})
		script := fmt.Sprintf("# revision %d\n", revision)
		testenv.Check(t, os.WriteFile(m.Counter()+"/grub/grub.cfg", fmt.Appendf(nil, "%s# sha256 %x\n", script, sha256.Sum256([]byte(script))), 0o644))
		testenv.Check(t, m.Begin(time.Now()))
		if got := filesIn(t, m.Counter())["grub/grub.cfg"]; strings.HasPrefix(got, script) != wantKept {
			t.Errorf("a script of revision %d has become:\n%s", revision, got)
		}
	}
}
