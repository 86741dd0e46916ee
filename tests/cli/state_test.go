package cli_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func accountFiles(ids ...string) []file {
	passwd, group := "root:x:0:0::/root:/bin/sh\n", "root:x:0:\n"
	for pair := range slices.Chunk(ids, 2) {
		passwd += pair[0] + ":x:" + pair[1] + ":" + pair[1] + "::/:/bin/false\n"
		group += pair[0] + ":x:" + pair[1] + ":\n"
	}
	return []file{{Path: "etc/passwd", Data: passwd}, {Path: "etc/group", Data: group}}
}

func TestImagesGetTheNodesIDs(t *testing.T) {
	const (
		netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		none   = "\xff\xff\xff\xff"
		// It lets user 991 read.
		acl = "\x02\x00\x00\x00\x01\x00\x06\x00" + none + "\x02\x00\x04\x00\xdf\x03\x00\x00\x04\x00\x04\x00" + none + "\x10\x00\x04\x00" + none + "\x20\x00\x00\x00" + none
	)
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := rig.Install(t, release(t, "1", accountFiles("etcd", "990", "old", "992")...), layout)
		// The two swap their numbers, and so each file has to be mapped exactly once.
		base := append(accountFiles("etcd", "991", "new", "990"),
			file{Path: "usr/bin/etcd", Data: testimage.Noise(1, 1<<20), UID: 991, GID: 991, Mode: 0o6755, Xattrs: map[string]string{"security.capability": netRaw}},
			file{Path: "usr/bin/etcd-too", Hardlink: "usr/bin/etcd"},
			file{Path: "usr/acl", Mode: 0o640, Xattrs: map[string]string{"system.posix_acl_access": acl}},
			file{Path: "var/lib/new", Dir: true, UID: 990, GID: 990, Mode: 0o2750},
		)
		version := func(name string, top ...file) string {
			return testimage.OS("0").With(base...).With(append(top, testimage.OSRelease(name))...).Layout(t)
		}
		wantMapped := func(id int) {
			t.Helper()
			d.Root(id, func(root string) {
				got := testenv.Run(t, "sh", "-c", `cd "$0"; stat -c '%u:%g %a' usr/bin/etcd usr/bin/etcd-too var/lib/new; getcap usr/bin/etcd; getfacl -n usr/acl | grep 'user:[0-9]'; cat etc/passwd`, root)
				const want = "990:990 6755\n990:990 6755\n799:799 2750\nusr/bin/etcd cap_net_raw=ep\nuser:990:r--\nroot:x:0:0::/root:/bin/sh\netcd:x:990:990::/:/bin/false\nnew:x:799:799:"
				if !strings.HasPrefix(got, want) {
					t.Errorf("deployment %d has:\n%s", id, got)
				}
			})
			d.Run("verify").Want(t, 0)
		}
		if held := d.Want(0, "upgrade", version("2"), "--dry-run").Preview.HeldBack; len(held) > 0 {
			t.Errorf("%v would be held back", held)
		}
		d.Advance(version("2"))
		wantMapped(2)
		if fetched := d.Advance(version("3")).Bytes.Fetched; fetched > 100<<10 {
			t.Errorf("%d bytes were fetched for a new top layer", fetched)
		}
		wantMapped(3)

		// Two releases after the account has gone, its files may still be there.
		d.Advance(release(t, "4", accountFiles("later", "992", "old", "5")...))
		if passwd := d.Read(partition.Data, "deployments/4/etc/passwd"); !strings.Contains(passwd, "later:x:798:798:") || !strings.Contains(passwd, "old:x:992:992:") {
			t.Errorf("the node's accounts are:\n%s", passwd)
		}
	})
}

func TestAccountMadeAfterStagingKeepsItsID(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", accountFiles()...), api.AB)
	v2 := release(t, "2", accountFiles("app", "990")...)
	d.Want(0, "upgrade", v2, "--stage-only")
	d.Write(partition.Data, "deployments/1/etc/passwd", accountFiles("mine", "990")[0].Data)
	d.Advance(v2)
	if passwd := d.Read(partition.Data, "deployments/3/etc/passwd"); !strings.Contains(passwd, "mine:x:990:") || !strings.Contains(passwd, "app:x:799:") {
		t.Errorf("the node's accounts are:\n%s", passwd)
	}
}

func TestNothingIsHeldBackSilently(t *testing.T) {
	t.Parallel()
	version := func(v string) string {
		return release(t, v, file{Path: "etc/a", Data: v}, file{Path: "etc/b\x1b", Data: v}, file{Path: "opt/tool", Data: v}, file{Path: "opt/other", Data: v})
	}
	d := rig.Install(t, version("1"), api.AB, "--etc", tree(t, "a", "mine", "b\x1b", "mine", "own", "mine"))
	d.Write(partition.Data, "state/opt/tool", "mine")
	wantHeld := func(changes []api.Change, want ...string) {
		t.Helper()
		var held []string
		for _, c := range changes {
			if c.HeldBack {
				held = append(held, c.Path)
			}
		}
		if !slices.Equal(held, want) {
			t.Errorf("held back are %q, want %q", held, want)
		}
	}
	local := func() []api.Change {
		return rig.Decode[struct{ Changes []api.Change }](t, d.Run("diff", "--local", "--json").Want(t, 0)).Changes
	}
	wantHeld(d.Want(0, "upgrade", version("2"), "--dry-run").Preview.HeldBack, "/etc/a", "/etc/b\x1b", "/opt/tool")
	d.Advance(version("2"))
	d.Advance(version("3"))
	wantHeld(local(), "/etc/a", "/etc/b\x1b", "/opt/tool")
	if out := d.Run("diff", "--local").Want(t, 0, "added /etc/own", "changed /etc/a HELD BACK"); strings.Contains(out.Stdout, "\x1b") {
		t.Errorf("an escape reaches the terminal: %q", out.Stdout)
	}

	d.Run("restore", "a").Want(t, 2, "absolute")
	d.Expect(0, "unchanged/nothing-to-restore", "restore", "/etc/own", "/usr")
	d.Expect(0, "restored/restored", "restore", "--keep-mine", "/etc/a")
	d.Run("status").Want(t, 0, "2 paths are held back")
	d.Run("doctor").Want(t, 0, "held-back")
	d.Run("restore", "/etc/b\x1b", "/opt/").Want(t, 0, "took the image's /opt/tool", "still held back: 0")
	wantHeld(local())
	for name, want := range map[string]string{"deployments/3/etc/a": "mine", "deployments/3/etc/b\x1b": "3", "deployments/3/etc/own": "mine", "state/opt/tool": "3"} {
		if got := d.Read(partition.Data, name); got != want {
			t.Errorf("%q holds %q, want %q", name, got, want)
		}
	}
	wantHeld(d.Want(0, "upgrade", version("4"), "--dry-run").Preview.HeldBack, "/etc/a")
}

func TestLockedFileDoesNotStopPrune(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", file{Path: "etc/resolv.conf", Data: "1"}), api.Snapshots)
	d.Mount(partition.Data, func(dir string) { testenv.Run(t, "chattr", "+i", dir+"/deployments/1/etc/resolv.conf") })
	d.Advance(release(t, "2", file{Path: "etc/resolv.conf", Data: "2"}))
	d.Expect(0, "pruned/pruned", "prune", "--keep", "1")
	d.Mount(partition.Data, func(dir string) {
		if _, err := os.Stat(dir + "/deployments/1"); err == nil || read(t, dir+"/deployments/2/etc/resolv.conf") != "1" {
			t.Error("the old /etc is still there, or the locked file was replaced")
		}
	})
}

func TestUsualPathsGiveWayToTheImage(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", file{Path: "opt", Data: "a file"}, file{Path: "usr/local", Link: "."}), api.AB)
	d.Root(1, func(root string) {
		_, err := os.Stat(root + "/usr/libexec/kubernetes")
		testenv.Check(t, err)
	})
	d.Run("diff", "--local").Want(t, 0)
}

func TestSharedFilesThatDataCannotHoldCostNoRollbackTarget(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB)
	d.Advance(release(t, "2"))
	d.Write(partition.Data, "state/var/booted", "")
	// A copy has no holes.
	d.Expect(1, "error/data-full", "upgrade", release(t, "3", file{Path: "opt/large", Data: "x", Hole: d.Partition(partition.Data).Size}))
	d.WantState("*2:good 1:good")
}
