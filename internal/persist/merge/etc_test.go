package merge

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// restore lists what is then held back.
func restore(t *testing.T, l Local, take Take, paths ...string) []string {
	t.Helper()
	plan, err := l.PlanRestore(paths, take)
	testenv.Check(t, err)
	_, err = plan.Apply()
	testenv.Check(t, err)
	changes, err := l.Compare()
	testenv.Check(t, err)
	return heldBack(changes, "/etc/")
}

func onlyEtc(t *testing.T, etc Etc) Local { return Local{Etc: etc, Shared: newShared(t)} }

func TestHeldBackUntilResolved(t *testing.T) {
	image := func(text string) tree {
		return tree{"a": reg(text), "b": reg(text), "d/gone": reg(text), "shadow": reg("root:" + text + ":1\nother:" + text + ":1\n")}
	}
	mine := image("mine")
	delete(mine, "d/gone")
	mine["d/own"], mine["shadow"] = reg("own"), reg("root:mine:1\nother:1:1\nme:pw:1\n")
	etc, held := newEtc(t, image("1"), mine), []string(nil)
	for range 3 {
		etc, held = carry(t, etc, image("2"))
		wantHeld(t, held, "a", "b", "d/gone", "shadow (root)")
	}
	wantHeld(t, restore(t, onlyEtc(t, etc), TakeMine, "/etc/a"), "b", "d/gone", "shadow (root)")
	wantHeld(t, restore(t, onlyEtc(t, etc), TakeImage, "/etc/b", "/etc/d", "/etc/shadow"))
	want(t, etc.Dir, tree{"a": reg("mine"), "b": reg("2"), "d/gone": reg("2"), "d/own": reg("own"), "shadow": reg("root:2:1\nother:2:1\nme:pw:1\n")})

	etc, held = carry(t, etc, image("2"))
	wantHeld(t, held)
	etc, held = carry(t, etc, image("3"))
	wantHeld(t, held, "a")
	want(t, etc.Dir, tree{"a": reg("mine"), "b": reg("3"), "d/gone": reg("3"), "d/own": reg("own"), "shadow": reg("root:3:1\nother:3:1\nme:pw:1\n")})
}

func TestDeletedAccountStaysSoThroughAnImageWithoutIt(t *testing.T) {
	with, without := tree{"passwd": reg("root:x:0:0\nguest:x:5:5\n")}, tree{"passwd": reg("root:x:0:0\n")}
	etc, _ := carry(t, newEtc(t, with, without), without)
	etc, _ = carry(t, etc, with)
	want(t, etc.Dir, without)
}

func TestMovedFileIsStillTheNodes(t *testing.T) {
	linked := tree{"certs": link("/etc/pki"), "pki": dir}
	etc, _ := carry(t, newEtc(t, tree{"certs": dir}, tree{"certs/mine": reg("a")}), linked)
	etc, _ = carry(t, etc, linked)
	want(t, etc.Dir, tree{"certs": link("/etc/pki"), "pki/mine": reg("a")})
}

func TestLabelIsNoEdit(t *testing.T) {
	etc := newEtc(t, tree{"f": reg("1"), "gone": reg("1")}, tree{"f": reg("1"), "gone": reg("1")})
	for _, name := range []string{"/f", "/gone"} {
		testenv.Check(t, unix.Lsetxattr(etc.Dir+name, label, []byte("system_u:object_r:etc_t:s0"), 0))
	}
	etc, held := carry(t, etc, tree{"f": reg("2")})
	want(t, etc.Dir, tree{"f": reg("2")})
	wantHeld(t, held)
}

func TestLockedFileIsKeptAndCleanedUp(t *testing.T) {
	old := newEtc(t, tree{"resolv.conf": reg("1")}, tree{"resolv.conf": reg("1")})
	testenv.Check(t, setLocks(old.Dir+"/resolv.conf", unix.STATX_ATTR_IMMUTABLE))
	etc, held := carry(t, old, tree{"resolv.conf": reg("2")})
	want(t, etc.Dir, tree{"resolv.conf": reg("1")})
	wantHeld(t, held, "resolv.conf")
	if os.Remove(etc.Dir+"/resolv.conf") == nil {
		t.Error("it is no longer locked")
	}
	for _, dir := range []string{old.Dir, etc.Dir} {
		testenv.Check(t, RemoveAll(dir))
	}
}

func TestGeneratedFilesAreDueOnlyWithInputsOfTheNodes(t *testing.T) {
	const bundle = "ssl/certs/ca-certificates.crt"
	image := func(text string) tree { return tree{bundle: reg(text), "ld.so.cache": reg(text), "ld.so.conf.d": dir} }
	wantDue := func(etc Etc, commands ...string) {
		t.Helper()
		if due, err := etc.Due(); err != nil || !slices.Equal(due, commands) {
			t.Errorf("due are %q (%v), want %q", due, err, commands)
		}
	}
	byHand, held := carry(t, newEtc(t, image("1"), image("mine")), image("2"))
	wantHeld(t, held, bundle)
	wantDue(byHand)

	mine := image("mine")
	mine["ld.so.conf.d/own.conf"] = reg("/opt/lib")
	etc := newEtc(t, image("1"), mine)
	etc.Shared = tree{"usr/local/share/ca-certificates/own.crt": reg("own")}.write(t)
	// The second time they have not run yet.
	for _, text := range []string{"2", "3"} {
		etc, held = carry(t, etc, image(text))
		wantHeld(t, held)
		wantDue(etc, "ldconfig", "update-ca-certificates")
	}
}

func TestEmptyFilesOfABuildGetDefaults(t *testing.T) {
	built := tree{"hosts": reg(""), "resolv.conf": reg(""), resolvedLinks[0]: link("x")}
	etc, _ := carry(t, newEtc(t, built, built), built)
	hosts, _ := os.ReadFile(etc.Dir + "/hosts")
	if target, _ := os.Readlink(etc.Dir + "/resolv.conf"); !strings.Contains(string(hosts), "localhost") || !strings.HasSuffix(target, "stub-resolv.conf") {
		t.Errorf("hosts holds %q, and resolv.conf leads to %q", hosts, target)
	}
}

func TestNamesAreTheNodesOwnAndStable(t *testing.T) {
	image := tree{"iscsi/initiatorname.iscsi": reg("built"), "nvme/hostnqn": reg("built"), "hostid": reg("abcd")}.write(t)
	names := func(machineID string) tree {
		etc := t.TempDir() + "/etc"
		testenv.Check(t, Copy(etc, image))
		testenv.Check(t, MachineID(machineID).EnsureNames(etc, image))
		return read(t, etc)
	}
	first, again, other := names("a"), names("a"), names("b")
	for _, name := range []string{"iscsi/initiatorname.iscsi", "nvme/hostnqn", "nvme/hostid", "hostid"} {
		if first[name].Text == "" || first[name] != again[name] || first[name] == other[name] {
			t.Errorf("%s is %q, then %q, and on another node %q", name, first[name].Text, again[name].Text, other[name].Text)
		}
	}
}

func TestAnUnreadableMachineIDIsNotReplaced(t *testing.T) {
	etc := t.TempDir()
	testenv.Check(t, os.Symlink("/proc/self/mem", etc+"/machine-id"))
	_, err := EnsureMachineID(etc)
	if _, linkErr := os.Readlink(etc + "/machine-id"); !errors.Is(err, unix.EIO) || linkErr != nil {
		t.Errorf("got %v, and the file %v", err, linkErr)
	}
}

func TestAPolicyThatTheNodeHasBuiltIsBuiltAgain(t *testing.T) {
	built := func(text string) tree { return tree{"selinux/targeted/policy/policy.33": reg(text)} }
	for node, want := range map[string][]string{"1": nil, "with a module of the node's": {RebuildPolicy}} {
		etc, held := carry(t, newEtc(t, built("1"), built(node)), built("2"))
		wantHeld(t, held)
		if due, err := etc.Due(); err != nil || !slices.Equal(due, want) {
			t.Errorf("%s: due are %q (%v)", node, due, err)
		}
	}
}
