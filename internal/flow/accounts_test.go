package flow_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// accountNode is a machine whose accounts the real shadow tools change and check.
type accountNode struct {
	*testmachine.Machine
	t    *testing.T
	data persist.Dir
}

// withUsers gives the account files of an image with root, a group sudo, and users as "name:id".
func withUsers(users ...string) []testimage.File {
	passwd, shadow := "root:x:0:0::/root:/bin/sh\n", "root:*:19000:0:99999:7:::\n"
	group, gshadow := "root:x:0:\nsudo:x:27:\n", "root:*::\nsudo:*::\n"
	for _, user := range users {
		name, id, _ := strings.Cut(user, ":")
		passwd += fmt.Sprintf("%s:x:%s:%[2]s::/home/%[1]s:/bin/sh\n", name, id)
		shadow += name + ":!:19000:0:99999:7:::\n"
		group += fmt.Sprintf("%s:x:%s:\n", name, id)
		gshadow += name + ":!::\n"
	}
	return []testimage.File{{Path: "etc/passwd", Data: passwd}, {Path: "etc/shadow", Data: shadow}, {Path: "etc/group", Data: group}, {Path: "etc/gshadow", Data: gshadow}}
}

func newAccountNode(t *testing.T, files ...testimage.File) accountNode {
	testenv.Need(t, "usermod", "grpck", "pwck", "systemd-sysusers")
	world, c := testmachine.NewWorld(t, "1"), config.Default()
	c.Image = testimage.OS("1", files...).Layout(t)
	m := testmachine.Install(world, c)
	return accountNode{m, t, persist.Dir(filepath.Join(m.Etc(), "../../.."))}
}

func (n accountNode) request(version string, files ...testimage.File) flow.Request {
	return flow.Request{Image: testimage.OS(version, files...).Layout(n.t)}
}

func (n accountNode) advance(version string, files ...testimage.File) {
	n.t.Helper()
	_, err := n.Node.Upgrade(n.t.Context(), n.request(version, files...))
	testenv.Check(n.t, err)
	n.Boot()
	n.Confirm()
}

// rollBack goes back from the running system, and takes its /etc along.
func (n accountNode) rollBack() {
	n.t.Helper()
	from := *n.Status().Booted
	r, err := n.Node.Rollback(n.t.Context(), 0)
	testenv.Check(n.t, errors.Join(err, etcdir.On(n.data).HandOver(from, r.Deployment)))
	n.Boot()
}

// tool runs one of the shadow tools on the node's /etc.
func (n accountNode) tool(name string, args ...string) {
	n.t.Helper()
	testenv.Run(n.t, name, append([]string{"--prefix", filepath.Dir(n.Etc())}, args...)...)
}

func (n accountNode) addUser(name, id string) {
	n.t.Helper()
	n.tool("groupadd", "-g", id, name)
	n.tool("useradd", "-M", "-l", "-u", id, "-g", id, "-p", "hash-of-"+name, name)
}

func (n accountNode) read(name string) string {
	n.t.Helper()
	content, err := os.ReadFile(filepath.Join(n.Etc(), name))
	testenv.Check(n.t, err)
	return string(content)
}

func (n accountNode) wantLines(name string, starts ...string) {
	n.t.Helper()
	for _, start := range starts {
		if text := n.read(name); !strings.Contains("\n"+text, "\n"+start) {
			n.t.Errorf("/etc/%s lacks %q:\n%s", name, start, text)
		}
	}
}

// wantSound has the real tools check the account files, and wants one name for each number.
func (n accountNode) wantSound() {
	n.t.Helper()
	testenv.Run(n.t, "pwck", "-r", "-q", n.Etc()+"/passwd", n.Etc()+"/shadow")
	// It looks members up in the system that it runs in.
	testenv.Run(n.t, "grpck", "-r", "--root", filepath.Dir(n.Etc()))
	for _, name := range []string{"passwd", "group"} {
		seen := map[string]bool{}
		for line := range strings.Lines(n.read(name)) {
			id := strings.Split(line, ":")[2]
			if seen[id] {
				n.t.Errorf("/etc/%s has %s twice:\n%s", name, id, n.read(name))
			}
			seen[id] = true
		}
	}
}

func (n accountNode) wantOwner(name, want string) {
	n.t.Helper()
	if got := strings.TrimSpace(testenv.Run(n.t, "stat", "-c", "%u:%g", filepath.Join(n.Root(), name))); got != want {
		n.t.Errorf("/%s belongs to %s, want %s", name, got, want)
	}
}

func TestARenamedAccountKeepsItsFiles(t *testing.T) {
	image := append(withUsers("core:1000"), testimage.File{Path: "home/core", Dir: true, UID: 1000, GID: 1000})
	n := newAccountNode(t, image...)
	n.tool("usermod", "-l", "alice", "core")
	n.tool("groupmod", "-n", "staff", "core")
	// This image adds the old name to a group.
	joined := slices.Clone(image)
	joined[2].Data = strings.Replace(joined[2].Data, "sudo:x:27:", "sudo:x:27:core", 1)
	for i, files := range [][]testimage.File{joined, withUsers(), image} {
		n.advance(fmt.Sprint(i+2), files...)
		if i != 1 {
			n.wantOwner("home/core", "1000:1000")
		}
		n.wantLines("passwd", "alice:x:1000:1000:")
		n.wantLines("group", "staff:x:1000:", "sudo:x:27:\n")
		n.wantSound()
	}

	// A real clash is still found.
	request := n.request("5", withUsers("core:1000", "app:996")...)
	request.StageOnly = true
	r, err := n.Node.Upgrade(t.Context(), request)
	testenv.Check(t, err)
	n.addUser("mine", "996")
	if _, err := n.Node.Arm(t.Context(), r.Deployment, flow.Explicit); !errors.Is(err, accounts.ErrIDsClash) {
		t.Errorf("arming gave %v", err)
	}
}

func TestNoMergeGivesOneIDToTwoAccounts(t *testing.T) {
	inVendorFiles := append(withUsers(),
		testimage.File{Path: "usr/lib/passwd", Data: "app:x:996:996::/:/bin/sh\n"}, testimage.File{Path: "usr/lib/group", Data: "app:x:996:\n"})
	for name, tc := range map[string]struct {
		first []testimage.File
		meet  func(n accountNode)
	}{
		"a rollback":                         {withUsers("app:996"), accountNode.rollBack},
		"a rollback to accounts in /usr/lib": {inVendorFiles, accountNode.rollBack},
		"the rescue copy": {withUsers("app:996"), func(n accountNode) {
			_, err := n.Node.Tend(n.t.Context())
			testenv.Check(n.t, errors.Join(err, os.RemoveAll(string(n.data)+"/deployments")))
			n.BootFromMenu(1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newAccountNode(t, tc.first...)
			n.advance("2", withUsers()...)
			n.addUser("mine", "996")
			tc.meet(n)
			n.wantLines("passwd", "mine:x:996:996:", "app:x:799:799:")
			n.wantLines("group", "mine:x:996:", "app:x:799:")
			n.wantLines("shadow", "mine:hash-of-mine:")
			n.wantSound()
		})
	}
}

func TestGoingBackKeepsWhatTheNodeMadeOfAccounts(t *testing.T) {
	n := newAccountNode(t, withUsers("core:1000")...)
	n.addUser("mine", "1001")
	n.tool("usermod", "-p", "rotated", "-aG", "sudo", "core")
	n.tool("usermod", "-u", "1500", "core")
	// The next image ships the very same lines.
	var same []testimage.File
	for _, f := range withUsers() {
		same = append(same, testimage.File{Path: f.Path, Data: n.read(filepath.Base(f.Path))})
	}
	n.advance("2", same...)
	n.rollBack()
	for _, f := range same {
		if got := n.read(filepath.Base(f.Path)); got != f.Data {
			t.Errorf("/%s has\n%swant\n%s", f.Path, got, f.Data)
		}
	}
}

func TestAGroupThatLeavesUsrLibIsWholeOrGone(t *testing.T) {
	for _, known := range []bool{true, false} {
		t.Run(fmt.Sprint("its id is recorded: ", known), func(t *testing.T) {
			first := append(withUsers("core:1000"), testimage.File{Path: "usr/lib/group", Data: "docker:x:980:\nunused:x:981:\n"})
			first[3].Data += "docker:!::\nunused:!::\n"
			n := newAccountNode(t, first...)
			testenv.Check(t, os.WriteFile(n.Etc()+"/gshadow", []byte(strings.Replace(n.read("gshadow"), "docker:!::", "docker:!::core", 1)), 0o644))
			_, err := n.Node.Upgrade(t.Context(), n.request("2", withUsers("core:1000")...))
			if testenv.Check(t, err); !known {
				testenv.Check(t, os.Remove(string(n.data)+"/ids.json"))
			}
			n.Boot()
			if known {
				n.wantLines("group", "docker:x:980:core\n")
			} else {
				n.wantLines("gshadow-", "docker:!::core\n")
			}
			testenv.Run(t, "systemd-sysusers", "--root", filepath.Dir(n.Etc()), "--inline", "g docker -", "g unused -", "u new -")
			n.wantSound()
		})
	}
}

func TestMappingFollowsNumbersInSettingsAndSparesContainers(t *testing.T) {
	n := newAccountNode(t, withUsers("app:990")...)
	owned := func(name string) testimage.File { return testimage.File{Path: name, Data: name, UID: 999, GID: 999} }
	inContainers := []string{
		"usr/lib/containers/storage/overlay/1a/diff/var/db", "usr/share/images/overlay/2b/diff/db", "var/lib/docker/overlay2/3c/diff/db",
		"var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/1/fs/db", "var/lib/machines/m/db",
	}
	const rootless = "home/app/.local/share/containers/storage"
	files := append(withUsers("app:999"), owned("usr/share/app"),
		testimage.File{Path: rootless, Dir: true, UID: 999, GID: 999}, owned(rootless+"/overlay/4d/diff/db"),
		testimage.File{Path: "usr/lib/tmpfiles.d/app.conf", Data: "d /run/app 0750 999 999 - 999\n"},
		testimage.File{Path: "usr/lib/systemd/system/app.service", Data: "[Service]\nUser=999\nTasksMax=999\n"})
	for _, name := range inContainers {
		files = append(files, owned(name))
	}
	n.advance("2", files...)
	for _, name := range inContainers {
		n.wantOwner(name, "999:999")
	}
	n.wantOwner("usr/share/app", "990:990")
	n.wantOwner(rootless+"/overlay/4d/diff/db", "990:990")
	if got := testenv.Run(t, "cat", n.Root()+"/usr/lib/tmpfiles.d/app.conf", n.Root()+"/usr/lib/systemd/system/app.service"); got !=
		"d /run/app 0750 990 990 - 999\n[Service]\nUser=990\nTasksMax=999\n" {
		t.Errorf("the settings are:\n%s", got)
	}
	if verdicts, err := n.Node.Verify(t.Context(), 2); err != nil || !verdicts[0].OK {
		t.Errorf("verify: %+v, %v", verdicts, err)
	}
}

const pastTheLimit = 64<<20 + 1

func TestHugeAccountFilesAreRefusedFirst(t *testing.T) {
	n := newAccountNode(t, withUsers()...)
	n.advance("2", withUsers()...)
	wantStopped := func(request flow.Request, want fault.Kind) {
		t.Helper()
		for _, request.DryRun = range []bool{true, false} {
			_, err := n.Node.Upgrade(t.Context(), request)
			if kind, reason := fault.Of(err); kind != want || reason != "limit" {
				t.Errorf("with DryRun %v the upgrade gave %v", request.DryRun, err)
			}
		}
		if all := n.Status().Deployments; len(all) != 2 || all[0].State != api.StateGood || all[1].State != api.StateGood {
			t.Fatalf("the deployments are %+v", all)
		}
	}
	wantStopped(n.request("3", testimage.File{Path: "etc/passwd", Data: "root:x:0:0::/:\n", Hole: pastTheLimit}), fault.Refused)

	good, size := n.request("4", withUsers()...), int64(len(n.read("passwd")))
	testenv.Check(t, os.Truncate(n.Etc()+"/passwd", pastTheLimit))
	wantStopped(good, fault.Failed)
	// The node's fault does not count against the image.
	good.Trigger = flow.Job
	testenv.Check(t, os.Truncate(n.Etc()+"/passwd", size))
	_, err := n.Node.Upgrade(t.Context(), good)
	testenv.Check(t, err)
}

func TestIDsThatCannotBeCheckedNeitherArmNorCostTheStaging(t *testing.T) {
	n := newAccountNode(t, withUsers()...)
	request := n.request("2", withUsers()...)
	request.StageOnly = true
	r, err := n.Node.Upgrade(t.Context(), request)
	testenv.Check(t, errors.Join(err, os.Truncate(filepath.Join(n.Root(), "../b/etc/passwd"), pastTheLimit)))
	if _, err := n.Node.Upgrade(t.Context(), request); err == nil {
		t.Error("the upgrade went on")
	}
	if _, err := n.Node.Arm(t.Context(), r.Deployment, flow.Explicit); err == nil {
		t.Error("it was armed")
	}
	if d := n.Status().Deployments[0]; d.ID != r.Deployment || d.State != api.StateStaged {
		t.Errorf("the newest deployment is %+v", d)
	}
}

func TestArmingStopsAtAccountsThatCannotBeRead(t *testing.T) {
	n := newAccountNode(t, withUsers()...)
	request := n.request("2", withUsers()...)
	request.StageOnly = true
	r, err := n.Node.Upgrade(t.Context(), request)
	testenv.Check(t, errors.Join(err, os.Truncate(n.Etc()+"/passwd", pastTheLimit)))
	if _, err := n.Node.Arm(t.Context(), r.Deployment, flow.Explicit); err == nil || n.Status().Deployments[0].State != api.StateStaged {
		t.Errorf("arming gave %v", err)
	}
}

func TestAnUnreadableQuarantineIsNotAnEmptyOne(t *testing.T) {
	n := newAccountNode(t, withUsers()...)
	// Reading this file's first page gives EIO.
	testenv.Check(t, errors.Join(os.Remove(n.Records()+"/state.json"), os.Symlink("/proc/self/mem", n.Records()+"/state.json")))
	request := n.request("2")
	request.DryRun = true
	if r, err := n.Node.Upgrade(t.Context(), request); !fault.IsIO(err) {
		t.Errorf("the dry run gave %q, %v", r.Message, err)
	}
}
