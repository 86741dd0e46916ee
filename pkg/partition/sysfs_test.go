package partition

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// fakeSysfs maps paths to contents. "-> X" is a link to another of the paths.
func fakeSysfs(t *testing.T, entries map[string]string) sysfs.Dir {
	root := t.TempDir()
	for name, content := range entries {
		path := filepath.Join(root, name)
		testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			testenv.Check(t, os.Symlink(filepath.Join(root, target), path))
		} else {
			testenv.Check(t, os.WriteFile(path, []byte(content+"\n"), 0o644))
		}
	}
	return sysfs.Dir(root)
}

func TestPathsAreToldFromTwins(t *testing.T) {
	entries := map[string]string{
		"dm-0/dm/uuid": "mpath-3600a", "dm-0/slaves/sda": "-> sda", "sda/holders/dm-0": "-> dm-0",
		"sda/device/wwid": "naa.600a", "sdb/device/wwid": "naa.600a", "usb1/sdc/device/wwid": "naa.600a",
		"sdd/device/wwid": "t10.ATA QEMU", "sde/device/wwid": "t10.ATA QEMU",
		"nvme0n1/wwid": "eui.01ab", "nvme0n1/device/serial": "one", "nvme1n1/wwid": "eui.01ab", "nvme1n1/device/serial": "two",
	}
	for _, dir := range strings.Fields("dm-0 sda sdb usb1/sdc sdd sde nvme0n1 nvme1n1") {
		entries["block/"+filepath.Base(dir)] = "-> " + dir
	}
	root := fakeSysfs(t, entries)
	for dir, want := range map[string]string{"dm-0": "sda sdb", "sdb": "sdb sda", "usb1/sdc": "usb1/sdc", "sdd": "sdd", "nvme0n1": "nvme0n1"} {
		if got := strings.ReplaceAll(fmt.Sprint(pathsTo(root+"/block", root.Join(dir))), string(root)+"/", ""); got != "["+want+"]" {
			t.Errorf("the paths to %s are %s", dir, got)
		}
	}
	if got := mapOf(root+"/block", root+"/sdb"); got != root+"/dm-0" {
		t.Errorf("a path that the map does not hold yet leads to %q", got)
	}
}

func TestTheDriversOnTheWayToADisk(t *testing.T) {
	root := fakeSysfs(t, map[string]string{
		"bridge/driver/module": "-> module/pcieportdrv", "module/pcieportdrv/uevent": "",
		"bridge/hba/driver/module": "-> module/mpt3sas", "bridge/hba/modalias": "pci:v1000", "module/mpt3sas/initstate": "live",
		"bridge/hba/lun/driver/module": "-> module/sd_mod", "module/sd_mod/uevent": "", "bridge/hba/lun/block/sda/size": "1",
	})
	got := driversOf(root+"/bridge/hba/lun/block/sda", "kernel/drivers/scsi/sd_mod.ko\n")
	if !slices.Equal(got, []Driver{{"sd_mod", ""}, {"mpt3sas", "pci:v1000"}}) {
		t.Errorf("got %q", got)
	}
}
