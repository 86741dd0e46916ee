package vm_test

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

// oneMount keeps two copies of one btrfs from being mounted at once, which the
// kernel refuses.
var oneMount sync.Mutex

// oneGuest leaves the other cores to the checks on the host.
var oneGuest sync.Mutex

type choice struct {
	id      int
	console string
	err     error
}

// askGRUB asks once for states that differ only in data, which GRUB never reads.
func (rec *recording) askGRUB(t *testing.T, n *vm.Node, c cut) choice {
	start, size := vm.Data.Extent(t, rec.installed)
	outside := func(epochs ...writelog.Epoch) writelog.Epoch {
		return slices.DeleteFunc(slices.Concat(epochs...), func(w writelog.Write) bool {
			return w.Offset >= start && w.Offset+w.Length <= start+size
		})
	}
	state := fmt.Sprint(len(outside(rec.epochs[:c.epoch]...)), outside(c.writes))
	oneGuest.Lock()
	defer oneGuest.Unlock()
	answer, asked := rec.choices[state]
	if !asked {
		answer.id, answer.console, answer.err = qemu.GRUBChoice(t, n.Config)
		rec.choices[state] = answer
	}
	return answer
}

func (rec *recording) checkState(t *testing.T, disk string, c cut) error {
	p := rec.promise(c)
	n := rec.lab.Adopt(t, disk, qemu.Config{Discard: true})
	answer := rec.askGRUB(t, n, c)
	id, console := answer.id, answer.console
	switch {
	case answer.err != nil:
		return answer.err
	case !slices.Contains(p.boots, id):
		return fmt.Errorf("GRUB boots deployment %d, and not one of %v", id, p.boots)
	case strings.Count(console, "osupgrade: ") > 1:
		return fmt.Errorf("GRUB had to work around damage:\n%s", console[strings.Index(console, "osupgrade: "):])
	}
	if c.boot {
		// Before the host's kernel has replayed any journal.
		rec.bootAllTheWay(n, id, p)
	}
	if err := rec.letTheGuardMend(t, disk); err != nil {
		return err
	}

	if rec.layout == "snapshot" {
		oneMount.Lock()
		defer oneMount.Unlock()
	}
	out := n.TryOffline("status", "--json")
	var status vm.Status
	if err := json.Unmarshal([]byte(out.Stdout), &status); err != nil || status.Next != id {
		return fmt.Errorf("GRUB boots deployment %d, and status says: %v", id, out)
	}
	if err := mendAsInitWould(t, n, c); err != nil {
		return err
	}
	trial := status.Deployment(id).State == "trial"
	if trial && p.good == id {
		return fmt.Errorf("deployment %d was confirmed, and is on trial again", id)
	}
	err := errors.Join(rec.checkRoot(t, disk, id), vm.Data.Mounted(t, disk, func(data string) error {
		return rec.checkData(data, id, trial, p)
	}))
	// That mount has replayed the journal, as a boot does. No file that a cut merge left may pass for the node's own.
	if out := n.TryOffline("diff", "--local"); out.Code != 0 || strings.Contains(out.Stdout, "/opt") || strings.Contains(out.Stdout, "/var/lib/app") {
		err = errors.Join(err, fmt.Errorf("the node has changed none of the image's shared files, and diff says: %v", out))
	}
	return err
}

func (rec *recording) bootAllTheWay(n *vm.Node, id int, p promise) {
	oneGuest.Lock()
	defer oneGuest.Unlock()
	bootInto(n, id)
	n.WantVersion(rec.releases[id])
	n.WantOutput("cat /etc/release; findmnt -no FSTYPE /var", rec.releases[id].Version+"ext4")
	version := rec.releases[id].Version
	n.WantOutput("cat /opt/app/first /opt/app/second /opt/app/*/only", version+version+version)
	for _, edit := range p.edits {
		n.WantOutput("cat /etc/"+edit, edit)
	}
	n.Run("osupgrade verify && osupgrade history | grep -q installed && findmnt /run/osupgrade/boot")
	n.PowerCut()
}

func (rec *recording) checkRoot(t *testing.T, disk string, id int) error {
	partition, dir := vm.RootA+vm.Partition((id-1)%2), ""
	if rec.layout == "snapshot" {
		partition, dir = vm.RootA, fmt.Sprintf("/deployments/%d", id)
	}
	return partition.Mounted(t, disk, func(root string) error {
		return rec.trees[id].check(root+dir, "", func(string) bool { return true })
	})
}

// checkData accepts a trial with no /etc yet, if the /etc to merge it from is sound.
func (rec *recording) checkData(data string, id int, trial bool, p promise) error {
	dir := func() string { return fmt.Sprintf("%s/deployments/%d", data, id) }
	if _, err := os.Stat(dir()); err != nil && trial {
		id--
	}
	fromImage := func(name string) bool {
		return !slices.ContainsFunc([]string{"machine-id", "hostname", "hosts", "ssh/ssh_host_", "ld.so.cache", ".updated"}, func(own string) bool {
			return strings.HasPrefix(name, own)
		})
	}
	err := errors.Join(rec.trees[id].check(dir()+"/etc", "etc/", fromImage), rec.trees[id].check(dir()+"/etc.image", "etc/", fromImage))
	want := map[string]string{}
	// Until the boot after a rollback, the edits are in the /etc that it will take over.
	edited := dir()
	if from, err := os.ReadFile(dir() + "/take-from"); err == nil {
		edited = data + "/deployments/" + string(from)
	}
	for _, edit := range p.edits {
		want[edited+"/etc/"+edit], want[dir()+"/etc/machine-id"] = edit, rec.machineID
	}
	for _, name := range []string{"first", "second"} {
		got, readErr := os.ReadFile(data + "/state/opt/app/" + name)
		if len(got) != len("1.0.0") && (readErr == nil || len(p.edits) > 0) {
			err = errors.Join(err, fmt.Errorf("/opt/app/%s holds %q, which is no release's", name, got), readErr)
		}
	}
	// A path that an image adds to /var may be absent yet, but never half there.
	for _, r := range rec.releases {
		if name := data + "/state/var/lib/app/" + r.Version; exists(name) {
			want[name] = r.Version
		}
	}
	for name, content := range want {
		if got, _ := os.ReadFile(name); strings.TrimSpace(string(got)) != content {
			err = errors.Join(err, fmt.Errorf("%s holds %q, not %q", strings.TrimPrefix(name, data), got, content))
		}
	}
	return err
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// tree is what a deployment must hold: for each path a file's checksum or a link's
// target. It comes from the registry through another extractor, not from
// osupgrade's own index.
type tree map[string]string

func treeOf(t *testing.T, lab *vm.Lab, r vm.Release) tree {
	img, err := remote.Image(lab.Registry.Ref(t, strings.TrimPrefix(r.Name, vm.RegistryName+"/")))
	testenv.Check(t, err)
	flat := mutate.Extract(img)
	defer flat.Close()
	files := tree{".osupgrade/osupgrade": describe(lab.Binary())}
	for tr := tar.NewReader(flat); ; {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		testenv.Check(t, err)
		switch h.Typeflag {
		case tar.TypeReg:
			files[path.Clean(h.Name)] = checksum(tr)
		case tar.TypeSymlink:
			files[path.Clean(h.Name)] = "a link to " + h.Linkname
		}
	}
}

// check compares dir with the wanted paths below prefix.
func (files tree) check(dir, prefix string, wanted func(name string) bool) error {
	var wrong []string
	for name, want := range files {
		if name, ok := strings.CutPrefix(name, prefix); ok && wanted(name) && describe(dir+"/"+name) != want {
			wrong = append(wrong, name)
		}
	}
	if len(wrong) > 0 {
		return fmt.Errorf("%d files differ from the image, such as /%s%s", len(wrong), prefix, slices.Min(wrong))
	}
	return nil
}

func describe(name string) string {
	if target, err := os.Readlink(name); err == nil {
		return "a link to " + target
	}
	f, err := os.Open(name)
	if err != nil {
		return err.Error()
	}
	defer f.Close()
	return checksum(f)
}

func checksum(r io.Reader) string {
	h := crc32.NewIEEE()
	size, err := io.Copy(h, r)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d bytes with the checksum %08x", size, h.Sum32())
}
