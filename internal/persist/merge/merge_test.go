package merge

import (
	"os"
	"path/filepath"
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
		"what the node added moves to where the image's new link leads": {
			base: tree{"ssl/certs/a": a}, node: tree{"ssl/certs/a": a, "ssl/certs/mine": b}, next: tree{"ssl/certs": link("../pki/certs"), "pki/certs/a": a},
			want: tree{"ssl/certs": link("../pki/certs"), "pki/certs/a": a, "pki/certs/mine": b},
		},
		"content and mode merge apart": {
			base: tree{"edited": a, "tightened": a}, node: tree{"edited": b, "tightened": mode(a, 0o600)}, next: tree{"edited": mode(a, 0o640), "tightened": c},
			want: tree{"edited": mode(b, 0o640), "tightened": mode(c, 0o600)},
		},
		"the names that an earlier release took from the image stay": {
			base: tree{"hostname": a, "hostid": a, "iscsi/initiatorname.iscsi": a, "nvme/hostnqn": a},
			node: tree{"hostname": a, "hostid": a, "iscsi/initiatorname.iscsi": a, "nvme/hostnqn": a},
			next: tree{"hostname": c, "hostid": c, "iscsi/initiatorname.iscsi": c, "nvme/hostnqn": c, "nvme/hostid": c},
			want: tree{"hostname": a, "hostid": a, "iscsi/initiatorname.iscsi": a, "nvme/hostnqn": a},
		},
		"a backup of the accounts is not listed": {
			base: tree{"passwd-": a}, node: tree{"passwd-": b}, next: tree{"passwd-": c}, want: tree{"passwd-": b},
		},
		"an account that the image drops goes whole, unless the node changed it": {
			base: tree{"passwd": reg("kept:x:5:5\ngone:x:6:6\n"), "shadow": reg("kept:!:1\ngone:!:1\n"), "group": reg("kept:x:5:\ngone:x:6:\nsudo:x:27:\n")},
			node: tree{"passwd": reg("kept:x:5:5\ngone:x:6:6\n"), "shadow": reg("kept:pw:2\ngone:!:1\n"), "group": reg("kept:x:5:\ngone:x:6:\nsudo:x:27:gone\n")},
			next: tree{"passwd": reg(""), "shadow": reg(""), "group": reg("sudo:x:27:\n")},
			want: tree{"passwd": reg("kept:x:5:5\n"), "shadow": reg("kept:pw:2\n"), "group": reg("kept:x:5:\nsudo:x:27:\n")}, conflicts: []string{"passwd (kept)"},
		},
		"an account that the node deleted gets no line from the image": {
			base: tree{"passwd": reg("app:x:5:5\n"), "subuid": reg("")}, node: tree{"passwd": reg(""), "subuid": reg("")},
			next: tree{"passwd": reg("app:x:5:5\n"), "subuid": reg("app:100000:65536\n")}, want: tree{"passwd": reg(""), "subuid": reg("")},
		},
		"both sides' ranges of ids hold, and do not overlap": {
			base: tree{"subuid": reg("")}, node: tree{"subuid": reg("me:100000:65536\n")}, next: tree{"subuid": reg("app:100000:1000\nme:500000:10\n")},
			want: tree{"subuid": reg("me:100000:65536\napp:500010:1000\nme:500000:10\n")},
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
			etc, held := carry(t, newEtc(t, tc.base, tc.node), tc.next)
			want(t, etc.Dir, tc.want)
			wantHeld(t, held, tc.conflicts...)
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
