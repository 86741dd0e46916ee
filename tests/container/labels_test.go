package container_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/container"
)

// No policy is ever loaded here, as none is while init runs. tests/vm has nodes that enforce one.

const fileContexts = "etc/selinux/default/contexts/files/file_contexts"

var policy = []file{
	{Path: "etc/selinux/config", Data: "SELINUX=permissive\nSELINUXTYPE=default\n"},
	{Path: "etc/selinux/default/policy/policy.33", Data: "policy"},
	{Path: fileContexts, Data: `/.* system_u:object_r:default_t:s0
/boot(/.*)? system_u:object_r:boot_t:s0
/etc(/.*)? system_u:object_r:etc_t:s0
/usr(/.*)? system_u:object_r:usr_t:s0
/var(/.*)? system_u:object_r:var_t:s0
`},
}

func labelledNode(t *testing.T, layout api.Layout) (*container.Lab, *container.Node, container.Release) {
	lab := newLab(t)
	v1 := lab.Release("1", policy...)
	n := lab.Install(v1, container.Options{Layout: layout})
	n.SELinux = true
	return lab, n, v1
}

func wantType(t *testing.T, path, want string) {
	t.Helper()
	label := make([]byte, 256)
	size, err := unix.Lgetxattr(path, "security.selinux", label)
	if err != nil || !strings.Contains(string(label[:size]), ":"+want+":") {
		t.Errorf("%s has the label %q, %v; want the type %s", path, label[:max(size, 0)], err, want)
	}
}

func TestInitLabelsWhatItMakes(t *testing.T) {
	lab, n, _ := labelledNode(t, "ab")
	n.Boot(1)
	n.WantOutput("cat /run/systemd/relabel-extra.d/*", "/tmp\n/mnt")
	n.PowerCut()
	n.Boot(n.Upgrade(lab.Release("2", append([]file{{Path: "var/lib/app/seed"}}, policy...)...)))
	n.PowerCut()
	n.Disk.Mount(partition.Data, func(data string) {
		wantType(t, data+"/deployments/2/etc/machine-id", "etc_t")
		wantType(t, data+"/state/var/lib/app/seed", "var_t")
	})
	n.Disk.Mount(partition.Boot, func(boot string) { wantType(t, boot+"/grub/grubenv", "boot_t") })

	destroyData(n)
	n.Disk.SetEnv("trial=", "good=1")
	n.Boot(1)
	n.Run("cat /run/systemd/relabel-extra.d/*", "/etc /var /home")
}

func TestInitSetsTheLabelsThatStagingCouldNot(t *testing.T) {
	t.Parallel()
	for _, layout := range []api.Layout{"ab", "snapshot"} {
		t.Run(string(layout), func(t *testing.T) {
			_, n, _ := labelledNode(t, layout)
			n.Disk.Root(1, func(root string) {
				testenv.Check(t, errors.Join(os.WriteFile(root+"/.osupgrade/labels-due", nil, 0o644),
					unix.Lsetxattr(root+"/usr/bin/ls", "security.selinux", []byte("system_u:object_r:unlabeled_t:s0"), 0)))
			})
			n.Boot(1)
			n.WantExit(1, "test -e /.osupgrade/labels-due || touch /usr/written")
			n.PowerCut()
			n.Disk.Root(1, func(root string) { wantType(t, root+"/usr/bin/ls", "usr_t") })
		})
	}
}

func TestAPolicyThatTheNodeHasBrokenDoesNotBlameTheImage(t *testing.T) {
	lab, n, v1 := labelledNode(t, "ab")
	n.Upgrade(lab.Release("2", policy...))
	n.Disk.Write(partition.Data, "deployments/1/"+fileContexts+".local", "/srv/a-line-with-no-label\n")
	wantFallback(n, v1, "node-fault", "label the node's files")
}
