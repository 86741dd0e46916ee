package boot

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const (
	nodeEtc  = "/etc/"
	imageEtc = live.Data + "/deployments/2/etc.image/"
	oldEtc   = live.MachineRoot + "/etc/"

	sudoers family.Setting = "/etc/sudoers"
)

// stagedNode is deployment 2 of a node with a Kairos image, just before its stages.
type stagedNode struct {
	*boot
	t *testing.T
}

func newStagedNode(t *testing.T, files map[string]string) stagedNode {
	r := root(t.TempDir())
	n := stagedNode{&boot{root: r, id: 2, data: persist.Dir(r.path(live.Data)), info: deployment.Info{ID: 2, Parent: 1, Family: "kairos"}}, t}
	n.write(nodeEtc+"passwd", "")
	for name, content := range files {
		n.write(name, content)
	}
	return n
}

func (n stagedNode) write(name, content string) {
	testenv.Check(n.t, writeFile(n.root.path(name), content))
}

// beginBoot checks whose each setting is, at the start of a boot.
func (n stagedNode) beginBoot(wantOwn map[family.Setting]bool) *settings {
	n.t.Helper()
	s, err := n.openSettings()
	testenv.Check(n.t, err)
	for setting, want := range wantOwn {
		if got := s.isOwn(setting); got != want {
			n.t.Errorf("%s is the node's own: %v, want %v", setting, got, want)
		}
	}
	testenv.Check(n.t, s.save())
	return s
}

func TestWhatWasCarriedIsTheNodesEvenIfTheImageHasTheSame(t *testing.T) {
	files := map[string]string{oldEtc + "resolv.conf": "not carried", nodeEtc + "resolv.conf": "", imageEtc + "resolv.conf": ""}
	for _, etc := range []string{nodeEtc, imageEtc, oldEtc} {
		files[etc+"sudoers"], files[etc+"shadow"], files[etc+"group"] = "%sudo ALL", "root:*:1\n", "admin:x:1000:\n"
	}
	files[nodeEtc+"shadow"], files[imageEtc+"shadow"] = "bin:*:2\nroot:*:2\n", "bin:*:3\nroot:*:3\n"
	n := newStagedNode(t, files)
	own := map[family.Setting]bool{
		sudoers: true, family.Password("root"): true, family.GroupID("admin"): true, family.Network: true,
		"/etc/resolv.conf": false, family.Password("bin"): false, family.Password("kairos"): false,
	}
	testenv.Check(t, n.beginBoot(own).finish())

	// A file that nobody has edited follows the next image.
	n.write(nodeEtc+"sudoers", "%sudo ALL # 2")
	n.write(imageEtc+"sudoers", "%sudo ALL # 2")
	n.beginBoot(own)
}

func TestWhatAPowerCutLeavesOfAStageIsNotTheNodes(t *testing.T) {
	n := newStagedNode(t, nil)
	n.beginBoot(map[family.Setting]bool{sudoers: false, family.Network: false})
	n.write(nodeEtc+"sudoers", "half")
	testenv.Check(t, n.beginBoot(map[family.Setting]bool{sudoers: false}).finish())
	n.write(nodeEtc+"sudoers", "edited")
	n.beginBoot(map[family.Setting]bool{sudoers: true})
}

func TestWhatStagesWroteUnderAnOlderReleaseIsNotTheNodes(t *testing.T) {
	for parentFamily, wantOwn := range map[string]bool{"kairos": false, "": true} {
		n := newStagedNode(t, map[string]string{nodeEtc + "sudoers": "not the image's", live.Data + "/deployments/1/etc/sudoers": "not the image's"})
		records := persist.Boot(n.root.path(live.Boot))
		parent := &state.Deployment{Info: deployment.Info{Format: 1, ID: 1, Family: parentFamily}, Place: "a"}
		testenv.Check(t, errors.Join(os.MkdirAll(records.Records(), 0o755), records.Save(state.Records{Deployments: []*state.Deployment{parent}})))
		n.beginBoot(map[family.Setting]bool{sudoers: wantOwn})
	}
}

func TestAHostNameThatElementalLinkedAwayComesBack(t *testing.T) {
	for want, files := range map[string]map[string]string{"db1\n": {oldEtc + "hostname": "db1\n"}, "": nil} {
		n := newStagedNode(t, files)
		file := filepath.Join(string(n.root), "etc/hostname")
		testenv.Check(t, os.Symlink("/run/elemental/persistent/etc/hostname", file))
		testenv.Check(t, n.beginBoot(nil).repairHostName())
		target, _ := os.Readlink(file)
		if got, _ := os.ReadFile(file); string(got) != want || target != "" {
			t.Errorf("the name is %q and links to %q, want %q", got, target, want)
		}
	}
}
