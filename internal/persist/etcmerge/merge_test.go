package etcmerge

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestMerge(t *testing.T) {
	a, b, c := reg("a"), reg("b"), reg("c")
	special := file{Kind: 'f', Text: "a", Mode: 0o6750, Owner: 3000000, Xattr: "x"}
	for name, tc := range map[string]struct {
		base, node, next, want tree
		conflicts              []string
	}{
		"untouched files follow the image": {
			base: tree{"f": a, "gone": a}, node: tree{"f": a, "gone": a}, next: tree{"f": b, "new": b},
			want: tree{"f": b, "new": b},
		},
		"edits, additions and deletions stay": {
			base: tree{"f": a, "gone": a, "m": a, "l": link("x")},
			node: tree{"f": b, "new": b, "m": special, "l": link("y")},
			next: tree{"f": a, "gone": a, "m": a, "l": link("x")},
			want: tree{"f": b, "new": b, "m": special, "l": link("y")},
		},
		"both changed": {
			base: tree{"f": a, "d": a, "e": a, "same": a},
			node: tree{"f": b, "e": b, "new": b, "same": b},
			next: tree{"f": c, "d": c, "new": c, "same": b},
			want: tree{"f": b, "e": b, "new": b, "same": b}, conflicts: []string{"d", "e", "f", "new"},
		},
		"a disabled unit stays so, and a new one arrives": {
			base: tree{"x.wants/old": link("o")}, next: tree{"x.wants/old": link("o"), "x.wants/new": link("n")},
			want: tree{"x.wants/new": link("n")},
		},
		"the image drops a directory that the node added to": {
			base: tree{"d/theirs": a}, node: tree{"d/theirs": a, "d/mine": b}, want: tree{"d/mine": b},
		},
		"the image turns an edited directory into a link": {
			base: tree{"d/f": a, "d/g": a}, node: tree{"d/f": b, "d/g": a}, next: tree{"d": link("/usr")},
			want: tree{"d/f": b, "d/g": a}, conflicts: []string{"d"},
		},
		"identity is the node's alone": {
			base: tree{"machine-id": a, "ssh/ssh_host_rsa_key": a},
			node: tree{"machine-id": a, "ssh/ssh_host_rsa_key": a},
			next: tree{"machine-id": c, "ssh/ssh_host_rsa_key": c, "ssh/ssh_host_ed25519_key.pub": c},
			want: tree{"machine-id": a, "ssh/ssh_host_rsa_key": a},
		},
		"caches follow the image": {
			base: tree{"ld.so.cache": a}, node: tree{"ld.so.cache": b, ".updated": b}, next: tree{"ld.so.cache": c},
			want: tree{"ld.so.cache": c},
		},
		"accounts merge entry by entry": {
			base: tree{"passwd": reg("root:x:0:0::/root:/bin/sh\nold:x:5:5::/:\n"), "shadow": reg("root:*:100:0\n"), "group": reg("sudo:x:27:gone\n")},
			node: tree{
				"passwd": mode(reg("root:x:0:0::/root:/bin/zsh\nold:x:5:5::/:\nme:x:1000:1000::/:"), 0o640),
				"shadow": reg("root:secret:150:0\n"), "group": reg("sudo:x:27:gone,me\n"),
			},
			next: tree{"passwd": reg("root:x:0:0:Root:/root:/bin/sh\nnew:x:6:6::/:\n"), "shadow": reg("root:*:200:0\nnew:!:200:0\n"), "group": reg("sudo:x:27:new\n")},
			want: tree{
				"passwd": mode(reg("root:x:0:0:Root:/root:/bin/zsh\nme:x:1000:1000::/:\nnew:x:6:6::/:\n"), 0o640),
				"shadow": reg("root:secret:150:0\nnew:!:200:0\n"), "group": reg("sudo:x:27:me,new\n"),
			},
		},
		"one field of an account changed twice": {
			base: tree{"shadow": reg("root:a:1\n")}, node: tree{"shadow": reg("root:b:1\n")}, next: tree{"shadow": reg("root:c:1\n")},
			want: tree{"shadow": reg("root:b:1\n")}, conflicts: []string{"shadow (root)"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			dst, conflicts := merge(t, tc.base, tc.node, tc.next)
			want(t, dst, tc.want)
			if !slices.Equal(conflicts, tc.conflicts) {
				t.Errorf("conflicts are %q, want %q", conflicts, tc.conflicts)
			}
		})
	}
}

func TestCopyKeepsTimesAndDropsIdentity(t *testing.T) {
	image := tree{"machine-id": reg("id"), "ssh/ssh_host_rsa_key": reg("key"), "ssh/sshd_config": reg("c")}.write(t)
	then := time.Unix(1_000_000_000, 5)
	for _, name := range []string{"ssh/sshd_config", "ssh"} {
		testenv.Check(t, os.Chtimes(filepath.Join(image, name), then, then))
	}
	dst := filepath.Join(t.TempDir(), "etc")
	testenv.Check(t, Copy(dst, image))
	want(t, dst, tree{"ssh/sshd_config": reg("c")})
	for _, name := range []string{"ssh/sshd_config", "ssh"} {
		info, err := os.Stat(filepath.Join(dst, name))
		testenv.Check(t, err)
		if !info.ModTime().Equal(then) {
			t.Errorf("%s has the time %v", name, info.ModTime())
		}
	}
}

func TestSeedReplacesLinksAndKeepsDirectories(t *testing.T) {
	outside := tree{"f": reg("outside")}.write(t)
	etc := tree{"resolv.conf": link(outside + "/f"), "d": link(outside), "ssh/config": reg("c")}.write(t)
	mine := file{Kind: 'f', Text: "mine", Mode: 0o600, Owner: 1000}
	seed := tree{"resolv.conf": mine, "d/f": mine, "ssh": {Kind: 'd', Mode: 0o700, Owner: 1000}, "ssh/ssh_host_rsa_key": mine}.write(t)
	testenv.Check(t, Seed(etc, seed))
	mine.Owner = 0
	want(t, etc, tree{"resolv.conf": mine, "d/f": mine, "ssh/config": reg("c"), "ssh/ssh_host_rsa_key": mine})
	want(t, outside, tree{"f": reg("outside")})
}

func TestAddMissing(t *testing.T) {
	outside := t.TempDir()
	owned := file{Kind: 'd', Mode: 0o2750, Owner: 7}
	src := tree{
		"lib/app/db": reg("image"), "lib/app/new": reg("n"), "lib/fresh": owned, "lib/fresh/f": reg("f"), "moved/f": reg("f"),
		"lib/dpkg/status": reg("s"), "lib/systemd/random-seed": reg("seed"),
	}.write(t)
	dst := tree{"lib/app/db": reg("node"), "moved": link(outside), stagingName + "/0": reg("left by a power cut")}.write(t)
	testenv.Check(t, AddMissing(dst, src, "lib/dpkg"))
	want(t, dst, tree{
		"lib/app/db": reg("node"), "lib/app/new": reg("n"), "lib/fresh": owned, "lib/fresh/f": reg("f"),
		"moved": link(outside), "lib/systemd": dir,
	})
	want(t, outside, nil)

	parent := t.TempDir()
	testenv.Check(t, AddMissing(parent+"/opt/cni", src+"/lib/fresh"))
	testenv.Check(t, AddMissing(parent+"/srv", src+"/absent"))
	want(t, parent+"/opt", tree{"cni": owned, "cni/f": reg("f")})
}

func TestIDChanges(t *testing.T) {
	base := tree{"passwd": reg("root:x:0:0\nsshd:x:100:0\nmoved:x:50:0\n"), "group": reg("kvm:x:104:\n")}
	node := tree{"passwd": reg("root:x:0:0\nsshd:x:100:0\nmoved:x:51:0\nme:x:1000:0\n"), "group": reg("kvm:x:104:\n")}
	next := tree{"passwd": reg("root:x:0:0\ntoor:x:0:0\nsshd:x:101:0\nmoved:x:50:0\napp\x1b:x:1000:0\nnew:x:7:0\n"), "group": reg("kvm:x:105:\n")}
	changes, err := IDChanges(base.write(t), node.write(t), os.DirFS(next.write(t)))
	testenv.Check(t, err)
	var got []string
	for _, c := range changes {
		got = append(got, c.String())
	}
	if !slices.Equal(got, []string{
		"user sshd has id 100 on this node and 101 in the image",
		`user app\x1b has id 1000 in the image, which is me's on this node`,
		"group kvm has id 104 on this node and 105 in the image",
	}) {
		t.Errorf("got %q", got)
	}
}
