package adopted

import (
	"errors"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
)

func TestTheInitramfsAssemblesWhatIsMountedEarly(t *testing.T) {
	onLVM := func(name string) volume.Stack { return volume.Stack{Mapping: "vg-" + name, Programs: []string{"lvm"}} }
	encrypted := volume.Stack{Mapping: "vg-secret", Unsupported: "an encrypted volume"}
	for name, c := range map[string]struct {
		fstab         string
		mounted       map[string]volume.Stack
		args, refusal string
	}{
		"/usr and /var": {
			"r / ext4\nu /usr ext4\nv /var/ xfs\nd /data ext4",
			map[string]volume.Stack{"/usr": onLVM("usr"), "/var": {Programs: []string{"mdadm"}}, "/data": onLVM("data")},
			"rd.lvm.lv=vg/usr rd.auto=1 rd.luks=0", "",
		},
		"marked for the initramfs": {
			"r / ext4 x-initrd.mount\ns /srv ext4 x-initrd.mount\ntmpfs /tmp tmpfs x-initrd.mount",
			map[string]volume.Stack{"/": onLVM("root"), "/srv": onLVM("srv")}, "rd.lvm.lv=vg/srv", "",
		},
		"an encrypted /usr": {"u /usr ext4", map[string]volume.Stack{"/usr": encrypted}, "", "/usr is on an encrypted volume"},
		"an encrypted /var": {"v /var ext4", map[string]volume.Stack{"/var": encrypted}, "", ""},
		"/usr over NFS":     {"host:/usr /usr nfs", nil, "", "on no block device"},
	} {
		volumes, err := earlyVolumes(fstab.Parse(c.fstab), "/", func(path string) (volume.Mounted, error) {
			stack, ok := c.mounted[path]
			if !ok {
				return volume.Mounted{}, errors.New(path + " is on no block device")
			}
			return volume.Mounted{Point: path, Stack: stack}, nil
		})
		var args []string
		for _, v := range volumes {
			args = append(args, assemblyArgs(v)...)
		}
		if got := strings.Join(args, " "); got != c.args || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}
