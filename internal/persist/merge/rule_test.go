package merge

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// bootAs is boot for one deployment among others that are kept.
func bootAs(t *testing.T, s Shared, id int, others []int, files tree) []api.Change {
	t.Helper()
	s.Target = Target{ID: id, Version: "v" + string(rune('0'+id)), Others: others}
	changes, err := s.Merge(imageOf(t, files))
	testenv.Check(t, err)
	return changes
}

func setAside(t *testing.T, a Asides, name string) tree {
	t.Helper()
	files := read(t, a.Dir+"/"+name+"/files")
	for path, f := range files {
		if f.Kind == 'd' {
			delete(files, path)
		}
	}
	return files
}

func wantAside(t *testing.T, a Asides, name string, wanted tree) {
	t.Helper()
	if d := cmp.Diff(wanted, setAside(t, a, name)); d != "" {
		t.Errorf("set aside as %s (-want +got):\n%s", name, d)
	}
}

func TestGoingBackKeepsWhatAnImageHadShippedToo(t *testing.T) {
	const keys = "root/.ssh/authorized_keys"
	s, first, same := newShared(t), tree{"root": dir, "opt/key": reg("old")}, tree{keys: reg("key"), "opt/key": reg("new")}
	bootAs(t, s, 1, nil, first)
	write(t, s.Dir+"/"+keys, "key")
	write(t, s.Dir+"/opt/key", "new")
	bootAs(t, s, 2, []int{1}, same)
	bootAs(t, s, 1, []int{2}, first)
	want(t, s.Dir, same)

	etc, _ := carry(t, newEtc(t, tree{"sshd": reg("yes")}, tree{"sshd": reg("no")}), tree{"sshd": reg("no")})
	etc, held := carry(t, etc, tree{"sshd": reg("yes")})
	want(t, etc.Dir, tree{"sshd": reg("no")})
	wantHeld(t, held)
}

func TestAFileFollowsOnceEachKeptDeploymentShipsIt(t *testing.T) {
	s := newShared(t)
	bootAs(t, s, 1, nil, tree{"opt/fix": reg("broken")})
	write(t, s.Dir+"/opt/fix", "hotfix")
	bootAs(t, s, 2, []int{1}, tree{"opt/fix": reg("hotfix")})
	bootAs(t, s, 3, []int{2}, tree{"opt/fix": reg("hotfix")})
	wantHeld(t, heldBack(bootAs(t, s, 4, []int{3}, tree{"opt/fix": reg("better")}), "/"))
	want(t, s.Dir, tree{"opt/fix": reg("better")})
	wantAside(t, s.Asides, "merge-1", tree{"opt/fix": reg("hotfix")})

	bootAs(t, s, 5, []int{4}, tree{"opt/fix": reg("best")})
	if batches, err := s.Asides.Batches(); len(batches) != 1 {
		t.Errorf("set aside are %v (%v)", batches, err)
	}
}

func TestASeededFileIsTheNodesEvenIfItEqualsTheImages(t *testing.T) {
	strict := tree{"sshd_config": reg("no passwords")}
	etc := newEtc(t, strict, strict)
	etc.Seeded = func() ([]string, error) { return []string{"/etc/sshd_config"}, nil }
	for range 3 {
		etc, _ = carry(t, etc, strict)
	}
	etc, held := carry(t, etc, tree{"sshd_config": reg("passwords")})
	want(t, etc.Dir, strict)
	wantHeld(t, held, "sshd_config")
	wantHeld(t, restore(t, onlyEtc(t, etc), TakeImage, "/etc/sshd_config"))
	etc, _ = carry(t, etc, tree{"sshd_config": reg("later")})
	want(t, etc.Dir, tree{"sshd_config": reg("later")})
}

func TestImagesLeaveAnApplicationsDirectoryAlone(t *testing.T) {
	const manifests = "var/lib/rancher/k3s/server/manifests/"
	image := func(text string) tree {
		return tree{
			"var/lib/db/data": reg(text), "var/lib/db/" + text: reg(text), "var/lib/db/plugins/p": reg(text), "var/lib/db/empty" + text: dir,
			"var/lib/db/cluster" + text + "/empty": dir, "var/lib/db/cluster" + text + "/file": reg(text), "var/lib/idle/" + text: reg(text),
			"var/lib/ca-certificates/pem": reg(text), "var/log/dpkg.log": reg(text), "var/log/app" + text + "/log": reg(""), manifests + text: reg(text),
			"var/lib/systemd/random-seed": reg(text), "var/lib/dpkg/status": reg(text), "var/lib/dpkg/alternatives/editor": reg(text),
		}
	}
	s := newShared(t)
	s.Follow = []string{"/var/lib/db/plugins"}
	bootAs(t, s, 1, nil, image("1"))
	for _, name := range []string{"lib/db/wal", "lib/ca-certificates/own", "log/dpkg.log", "lib/rancher/k3s/token"} {
		write(t, s.Dir+"/var/"+name, "mine")
	}
	for id := 2; id <= 3; id++ {
		changes := slices.DeleteFunc(bootAs(t, s, id, []int{id - 1}, image("2")), func(c api.Change) bool { return !c.Differs && !c.HeldBack })
		line := api.Change{
			Path: "/var/lib/db", Kind: api.InUse, Differs: true, From: "v1", Withheld: 2, Follow: `follow: ["/var/lib/db/plugins","/var/lib/db/2","/var/lib/db/cluster2"]`,
		}
		if d := cmp.Diff([]api.Change{line}, changes); d != "" {
			t.Errorf("listed (-want +got):\n%s", d)
		}
	}
	wanted := tree{
		"var/lib/db/data": reg("1"), "var/lib/db/1": reg("1"), "var/lib/db/wal": reg("mine"), "var/lib/db/plugins/p": reg("2"),
		"var/lib/db/empty1": dir, "var/lib/db/empty2": dir, "var/lib/db/cluster1/empty": dir, "var/lib/db/cluster1/file": reg("1"),
		"var/lib/idle/2": reg("2"), "var/lib/ca-certificates/pem": reg("2"), "var/lib/ca-certificates/own": reg("mine"), "var/log/dpkg.log": reg("mine"),
		"var/log/app2/log": reg(""), "var/lib/rancher/k3s/token": reg("mine"), manifests + "2": reg("2"),
		"var/lib/systemd": dir, "var/lib/dpkg/alternatives/editor": reg("2"),
	}
	want(t, s.Dir, wanted)

	if s.Follow = append(s.Follow, "/var/lib/db/2", "/var/lib/db/cluster2"); s.FollowsAsBefore() {
		t.Error("the next boot would not merge, so the line would do nothing")
	}
	bootAs(t, s, 3, []int{2}, image("2"))
	wanted["var/lib/db/2"], wanted["var/lib/db/cluster2/empty"], wanted["var/lib/db/cluster2/file"] = reg("2"), dir, reg("2")
	want(t, s.Dir, wanted)
}

func TestADatabaseAndItsJournalStayTogetherAnywhere(t *testing.T) {
	s := newShared(t)
	boot(t, s, tree{"opt/written.db": reg("1"), "opt/logged.db": reg("1"), "opt/idle.db": reg("1")})
	write(t, s.Dir+"/opt/written.db", "rows")
	write(t, s.Dir+"/opt/logged.db-wal", "rows")
	boot(t, s, tree{"opt/written.db": reg("2"), "opt/written.db-wal": reg("2"), "opt/logged.db": reg("2"), "opt/idle.db": reg("2"), "opt/idle.db-wal": reg("2")})
	want(t, s.Dir, tree{"opt/written.db": reg("rows"), "opt/logged.db": reg("1"), "opt/logged.db-wal": reg("rows"), "opt/idle.db": reg("2"), "opt/idle.db-wal": reg("2")})
}

func TestRightsOnTheNodesContentOnlyTighten(t *testing.T) {
	private := func(text string) file { return mode(reg(text), 0o600) }
	base := tree{"token": private(""), "tool": mode(reg("1"), 0o755), "owned": private(""), "untouched": private("1"), "keys": mode(dir, 0o700), "shadow": private("root:*:1\n")}
	node := tree{
		"token": private("secret"), "tool": mode(reg("mine"), 0o755), "owned": private("secret"), "untouched": private("1"),
		"keys": mode(dir, 0o700), "keys/key": reg("secret"), "shadow": private("root:hash:1\n"),
	}
	next := tree{"token": reg(""), "tool": mode(reg("1"), 0o4755), "owned": {Kind: 'f', Mode: 0o600, Owner: 7}, "untouched": reg("1"), "keys": dir, "shadow": reg("root:*:1\n")}
	etc, held := carry(t, newEtc(t, base, node), next)
	node["untouched"] = reg("1")
	want(t, etc.Dir, node)
	wantHeld(t, held, "keys", "owned", "shadow", "token", "tool")

	l := onlyEtc(t, etc)
	wantHeld(t, restore(t, l, TakeRights, "/etc/token", "/etc/keys"), "owned", "shadow", "tool")
	if got := read(t, etc.Dir); got["token"] != reg("secret") || got["keys"] != dir || got["keys/key"] != reg("secret") {
		t.Errorf("after restore --rights: %v", got)
	}
	undo(t, l)
	want(t, etc.Dir, node)
	wantHeld(t, restore(t, l, TakeMine, "/nowhere"), held...)
}

func TestFilesOfAPrivateDirectoryDoNotMoveIntoTheOpen(t *testing.T) {
	node := tree{"private": mode(dir, 0o700), "private/key": reg("secret")}
	etc, held := carry(t, newEtc(t, tree{"private": mode(dir, 0o700)}, node), tree{"private": link("pki"), "pki": dir})
	node["pki"] = dir
	want(t, etc.Dir, node)
	wantHeld(t, held, "private")
}

func TestWhatDescribesTheSystemFollowsIt(t *testing.T) {
	linked := tree{"os-release": link("../usr/lib/os-release")}
	etc, held := carry(t, newEtc(t, linked, tree{"os-release": reg("VERSION_ID=12")}), linked)
	want(t, etc.Dir, linked)
	wantHeld(t, held)
	wantAside(t, etc.Asides, "merge-1", tree{"etc/os-release": reg("VERSION_ID=12")})

	s := newShared(t)
	boot(t, s, tree{"var/run": dir})
	write(t, s.Dir+"/var/run/app.pid", "7")
	wantHeld(t, boot(t, s, tree{"var/run": link("../run")}))
	want(t, s.Dir, tree{"var/run": link("../run")})
	wantAside(t, s.Asides, "merge-1", tree{"var/run/app.pid": reg("7")})
}

func TestAResolverThatABuildLeftIsDropped(t *testing.T) {
	plain, stub := reg("nameserver 192.0.2.1\n"), link("../run/systemd/resolve/stub-resolv.conf")
	for name, c := range map[string]struct {
		image tree
		want  file
	}{
		"beside systemd-resolved": {tree{"resolv.conf": plain, resolvedLinks[0]: link("x")}, stub},
		"beside NetworkManager":   {tree{"resolv.conf": plain, networkManagerLink: link("x")}, reg("")},
		"Docker's":                {tree{"resolv.conf": reg("# Generated by Docker Engine.\r\nnameserver 192.0.2.1\r\n")}, reg("")},
		"podman's":                {tree{"resolv.conf": reg("nameserver 10.0.2.3\r\nnameserver 192.0.2.1\n")}, reg("")},
		"the only resolver":       {tree{"resolv.conf": plain}, plain},
	} {
		// The node has it from an earlier release.
		if etc, _ := carry(t, newEtc(t, c.image, c.image), c.image); read(t, etc.Dir)["resolv.conf"] != c.want {
			t.Errorf("%s: the node has %v", name, read(t, etc.Dir)["resolv.conf"])
		}
	}
}

func TestLongPathsAndHolesAreCarried(t *testing.T) {
	etc := newEtc(t, nil, tree{"sparse": reg("head")})
	testenv.Check(t, os.Truncate(etc.Dir+"/sparse", 64<<20))
	long := strings.Repeat(strings.Repeat("d", 200)+"/", 20) + strings.Repeat("f", 65)
	root, err := os.OpenRoot(etc.Dir)
	testenv.Check(t, err)
	defer root.Close()
	testenv.Check(t, root.MkdirAll(long[:4020], 0o755))
	testenv.Check(t, root.WriteFile(long, []byte("mine"), 0o644))

	etc, _ = carry(t, etc, nil)
	carried, err := os.OpenRoot(etc.Dir)
	testenv.Check(t, err)
	defer carried.Close()
	if text, err := carried.ReadFile(long); string(text) != "mine" {
		t.Errorf("the long path holds %q: %v", text, err)
	}
	var st unix.Stat_t
	testenv.Check(t, unix.Stat(etc.Dir+"/sparse", &st))
	if st.Size != 64<<20 || st.Blocks > 64 {
		t.Errorf("the sparse file has %d bytes in %d blocks", st.Size, st.Blocks)
	}
}
