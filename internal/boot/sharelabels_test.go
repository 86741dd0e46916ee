package boot

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const (
	old = live.MachineRoot

	adoptedFstab = "UUID=1 / ext4 defaults\nUUID=2 " + old + "/var xfs defaults\nUUID=3 " + old + "/opt ext4 nofail\n" +
		old + "/root /root none bind\n" + old + "/var/lib/db /var/lib/db none bind\n" +
		"UUID=4 /home ext4 defaults\n/home /export/home none bind\nnas:/ /home/nas nfs defaults\n" +
		"UUID=5 /my\\040data xfs nofail\n/my\\040data/www/ /var/www none bind\n/swap none swap sw\n"
)

// adoptedNode is the files of an adopted node, with all its filesystems in place.
type adoptedNode struct {
	t *testing.T
	root
}

func newAdoptedNode(t *testing.T) adoptedNode {
	testenv.NeedRoot(t)
	n := adoptedNode{t, root(t.TempDir())}
	n.write("/etc/fstab", adoptedFstab)
	n.write("/etc/selinux/config", "SELINUX=enforcing\n")
	n.write("/etc/selinux/targeted/contexts/files/file_contexts",
		"/.* u:r:default_t:s0\n/(home|root)(/.*)? u:r:home_t:s0\n/var/lib/db(/.*)? u:r:db_t:s0\n/var/www(/.*)? u:r:www_t:s0\n")
	for _, name := range []string{old + "/root/key", old + "/var/lib/db/table", old + "/var/log/old", old + "/app/file", "/home/ann/key", "/home/nas/far", "/my data/www/page", "/my data/file"} {
		n.write(name, "")
	}
	return n
}

func (n adoptedNode) write(name, content string) {
	testenv.Check(n.t, writeFile(n.path(name), content))
}

// boot runs init's part for an adopted deployment, and then the units. It gives what each mount holds up.
func (n adoptedNode) boot(id, last int) map[string]string {
	testenv.Check(n.t, os.RemoveAll(n.path(unitDir)))
	source, _, err := n.readPolicy()
	testenv.Check(n.t, err)
	policy, err := source.Parse()
	testenv.Check(n.t, err)
	b := &boot{root: n.root, id: id, labels: labelling{last: last}}
	b.info.Parent = state.OldID
	testenv.Check(n.t, b.labelShares(n.t.Context(), policy))
	waits := map[string]string{}
	for _, m := range fstab.Parse(adoptedFstab) {
		mount := strings.NewReplacer("/", "-", " ", `\x20`).Replace(m.Point[1:])
		if text, err := os.ReadFile(n.path(filepath.Join(unitDir, mount+".mount.wants", "osupgrade-label@"+mount+".service"))); err == nil {
			_, before, _ := strings.Cut(string(text), "Before=")
			before, _, _ = strings.Cut(before, "\n")
			waits[m.Point] = strings.TrimSpace(before)
			testenv.Check(n.t, n.labelMounted(n.t.Context(), m.Point))
		}
	}
	return waits
}

func (n adoptedNode) wantTypes(want map[string]string) {
	n.t.Helper()
	for name, kind := range want {
		label := make([]byte, 100)
		size, _ := unix.Getxattr(n.path(name), selinux.Attribute, label)
		if got := strings.TrimSuffix(strings.TrimPrefix(string(label[:max(size, 0)]), "u:r:"), ":s0\x00"); got != kind {
			n.t.Errorf("%s is %q, want %q", name, got, kind)
		}
	}
}

func TestTheOldSystemsFilesAreLabelledOnce(t *testing.T) {
	n := newAdoptedNode(t)
	first := map[string]string{old + "/var": "local-fs.target var-lib-db.mount", "/home": "local-fs.target", "/my data": "local-fs.target var-www.mount"}
	if diff := cmp.Diff(first, n.boot(2, 0)); diff != "" {
		t.Error(diff)
	}
	n.wantTypes(map[string]string{
		old + "/root/key": "home_t", old + "/var/lib/db/table": "db_t", "/home/ann/key": "home_t", "/my data/www/page": "www_t", "/my data/file": "default_t",
		old + "/var/log/old": "", old + "/app/file": "", "/home/nas/far": "",
	})

	// The next boot labels only what has been shared since.
	n.write("/home/ann/new", "")
	n.write(old+"/root/new", "")
	n.write("/etc/fstab", adoptedFstab+old+"/app /app none bind\n")
	if waits := n.boot(2, 2); len(waits) > 0 {
		t.Errorf("a later boot waits for %v", waits)
	}
	n.wantTypes(map[string]string{old + "/app/file": "default_t", "/home/ann/new": "", old + "/root/new": ""})
	n.write("/etc/fstab", adoptedFstab+old+"/var/log /var/www/log none bind\n")
	n.boot(2, 2)
	n.wantTypes(map[string]string{old + "/var/log/old": "www_t"})

	// Before another adoption the old system has run again.
	n.boot(3, 2)
	n.wantTypes(map[string]string{"/home/ann/new": "home_t", old + "/root/new": "home_t"})
}

func TestAMountPointThatIsALinkHasTheUnitOfItsTarget(t *testing.T) {
	n := newAdoptedNode(t)
	testenv.Check(t, os.Mkdir(n.path("/var"), 0o755))
	testenv.Check(t, os.Rename(n.path("/home"), n.path("/var/home")))
	testenv.Check(t, os.Symlink("/var/home", n.path("/home")))
	n.boot(2, 0)
	if !exists(n.path(unitDir + "/var-home.mount.wants/osupgrade-label@var-home.service")) {
		t.Error("var-home.mount starts no unit")
	}
}

func TestWhatWaitsForAFilesystemsLabels(t *testing.T) {
	const local, remote, nothing, unlabelled = "local-fs.target", "remote-fs.target", "", "no labels"
	for line, want := range map[string][2]string{
		"ext4 defaults":                   {local, local},
		"xfs _netdev":                     {remote, remote},
		"ext4 nofail":                     {local, nothing},
		"ext4 noauto,x-systemd.automount": {local, nothing},
		"ext4 noauto":                     {nothing, nothing},
		"zfs nofail,x-systemd.requires=zfs.service": {nothing, nothing},
		"ext4 errors=remount-ro,rootcontext=x":      {local, local},
		"ext4 ro":                                   {unlabelled, unlabelled},
		"ext4 context=x":                            {unlabelled, unlabelled},
		"vfat defaults":                             {unlabelled, unlabelled},
	} {
		got := [2]string{unlabelled, unlabelled}
		for _, f := range oldFilesystems(fstab.Parse("UUID=1 /data " + line)) {
			got = [2]string{f.waitingTarget(true), f.waitingTarget(false)}
		}
		if got != want {
			t.Errorf("%s: the first boot and a later one have %q, want %q", line, got, want)
		}
	}
}
