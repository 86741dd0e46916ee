package cli_test

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

func labelsIn(t *testing.T, root string) map[string]string {
	labels := map[string]string{}
	var visit func(name string)
	visit = func(name string) {
		label := make([]byte, 256)
		_, _ = unix.Lgetxattr(root+name, "security.selinux", label)
		labels[name] = unix.ByteSliceToString(label)
		entries, _ := os.ReadDir(root + name)
		if info, err := os.Lstat(root + name); err == nil && info.Mode().Type() == fs.ModeDir && name != "/.osupgrade" {
			for _, e := range entries {
				visit(strings.TrimSuffix(name, "/") + "/" + e.Name())
			}
		}
	}
	visit("/")
	return labels
}

// wantLabelsOfSetfiles has the tree's own setfiles label a copy that has no labels.
func wantLabelsOfSetfiles(t *testing.T, root string) {
	t.Helper()
	bare := t.TempDir()
	testenv.Run(t, "cp", "-dR", "--preserve=mode,links", root+"/.", bare)
	// Ours are second names of the kernel and the initramfs.
	testenv.Run(t, "sh", "-c", `rm "$0"/.osupgrade/vmlinuz "$0"/.osupgrade/initrd "$0"/etc/selinux/default/contexts/files/*.bin`, bare)
	testenv.Run(t, "unshare", "--mount", "sh", "-c",
		`mount -t proc proc "$0"/proc && chroot "$0" setfiles -F -m -e /proc /etc/selinux/default/contexts/files/file_contexts /`, bare)
	got, want := labelsIn(t, root), labelsIn(t, bare)
	labelled := 0
	for name, label := range want {
		if got[name] != label {
			t.Errorf("%q has %q, and setfiles gives it %q", name, got[name], label)
		} else if label != "" {
			labelled++
		}
	}
	if t.Logf("%d labels are equal", labelled); labelled < 5000 {
		t.Error("setfiles has labelled next to nothing")
	}
}

func TestEveryLabelIsWhatTheImagesSetfilesGives(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap")
	base, err := debian.SELinux.Layer(t.Context())
	testenv.Check(t, err)
	registry := testimage.StartRegistry(t)
	push := func(version string, files ...file) string {
		top, err := testimage.Image{Layers: []testimage.Layer{append(files, testimage.OSRelease(version), shipped)}}.Build(t).Layers()
		testenv.Check(t, err)
		image, err := mutate.AppendLayers(empty.Image, base, top[0])
		testenv.Check(t, err)
		return registry.PushImage(t, "os:"+version, image)
	}
	d := rig.Install(t, push("1",
		file{Path: "etc/selinux/config", Data: "SELINUX=enforcing\nSELINUXTYPE=default\n"},
		file{Path: "usr/bin/built", Xattrs: map[string]string{"security.selinux": "system_u:object_r:container_file_t:s0:c1,c2"}},
		file{Path: "usr/lib/caf\xe9.so.1"}, file{Path: "etc/shadow\n"}, file{Path: "home/someone/.ssh/authorized_keys"},
	), api.Snapshots, "--tls-verify=false")
	d.Root(1, func(root string) { wantLabelsOfSetfiles(t, root) })

	t.Log("files that are reused get the labels of the new policy, and the first deployment keeps its own")
	const local = "etc/selinux/default/contexts/files/file_contexts.local"
	d.Advance(push("2", file{Path: local, Data: "/usr/bin/l.* -- system_u:object_r:shell_exec_t:s0\n"}))
	d.Root(2, func(root string) { wantLabelsOfSetfiles(t, root) })
	d.Root(1, func(root string) {
		if got := labelsIn(t, root)["/usr/bin/ls"]; got != "system_u:object_r:bin_t:s0" {
			t.Errorf("ls has %q", got)
		}
	})
	d.Run("verify").Want(t, 0)
}

// policy takes pairs of a pattern and a type.
func policy(pairs ...string) []file {
	contexts := file{Path: "etc/selinux/default/contexts/files/file_contexts"}
	for pair := range slices.Chunk(pairs, 2) {
		label := pair[1]
		if label != "<<none>>" {
			label = "system_u:object_r:" + label + ":s0"
		}
		contexts.Data += pair[0] + " " + label + "\n"
	}
	return []file{
		{Path: "etc/selinux/config", Data: "SELINUX=permissive\nSELINUXTYPE=default\n"},
		{Path: "etc/selinux/default/policy/policy.33", Data: "policy"}, contexts,
	}
}

func wantTypes(t *testing.T, d *rig.Disk, id int, types map[string]string) {
	t.Helper()
	d.Root(id, func(root string) {
		labels := labelsIn(t, root)
		for name, want := range types {
			if got := strings.TrimSuffix(strings.TrimPrefix(labels[name], "system_u:object_r:"), ":s0"); got != want {
				t.Errorf("in deployment %d, %s has the type %q, want %q", id, name, got, want)
			}
		}
	})
}

func TestEachNameOfAFileGetsItsOwnLabel(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		base := testimage.OS("1", shipped,
			file{Path: "usr/bin/a", Data: "program", Mode: 0o4750, UID: 7, GID: 8, Xattrs: map[string]string{"user.note": "kept"}},
			file{Path: "usr/bin/b", Hardlink: "usr/bin/a"}, file{Path: "usr/sbin/c", Hardlink: "usr/bin/a"}, file{Path: "usr/sbin/d", Hardlink: "usr/bin/a"},
			file{Path: "usr/bin/link", Link: "a"}, file{Path: "usr/sbin/link", Hardlink: "usr/bin/link"},
		).With(policy("/.*", "root_t", "/usr/bin/.*", "bin_t", "/usr/sbin/.*", "sbin_t")...)
		d := rig.Install(t, base.Layout(t), layout)
		d.Advance(base.With(testimage.OSRelease("2")).Layout(t))
		for id := 1; id <= 2; id++ {
			wantTypes(t, d, id, map[string]string{
				"/usr/bin/a": "bin_t", "/usr/bin/b": "bin_t", "/usr/bin/link": "bin_t",
				"/usr/sbin/c": "sbin_t", "/usr/sbin/d": "sbin_t", "/usr/sbin/link": "sbin_t",
			})
			d.Root(id, func(root string) {
				got := testenv.Run(t, "stat", "-c%h %Y", root+"/usr/bin/a", root+"/usr/sbin/d")
				if got += testenv.Run(t, "stat", "-c%Y", root+"/usr/sbin"); got != "2 1700000000\n2 1700000000\n1700000000\n" {
					t.Errorf("the counts of names and the times are %q", got)
				}
			})
		}
		d.Run("verify").Want(t, 0)
	})
}

func TestCopiesForLabelsAreCountedBeforeASlotIsGivenUp(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", shipped), api.AB, "--slot-size", "96M")
	d.Advance(release(t, "2", shipped))
	// Without this mark the real program would be added, and fill the slot by itself.
	program := shipped
	program.Data += "\x00osupgrade labels files and runs stages\x00"
	large := []file{program, {Path: "usr/bin/a", Data: zeros(50 << 20)}, {Path: "usr/sbin/a", Hardlink: "usr/bin/a"}}
	d.Expect(1, "error/no-space", "upgrade", release(t, "3", append(large, policy("/.*", "root_t", "/usr/bin/.*", "bin_t")...)...))
	d.WantState("*2:good 1:good")
}

func TestASnapshotKeepsNoLabelThatItsPolicyDoesNotGive(t *testing.T) {
	t.Parallel()
	base := testimage.OS("1", shipped)
	d := rig.Install(t, base.With(policy("/.*", "root_t")...).Layout(t), api.Snapshots)
	d.Advance(base.With(policy("/.*", "root_t", "/usr/bin/sh", "<<none>>")...).Layout(t))
	wantTypes(t, d, 2, map[string]string{"/usr/bin": "root_t", "/usr/bin/sh": ""})
	d.Advance(base.Layout(t))
	d.Root(3, func(root string) {
		for name, label := range labelsIn(t, root) {
			if label != "" {
				t.Errorf("%s still has the label %s", name, label)
			}
		}
	})
	wantTypes(t, d, 2, map[string]string{"/usr/bin": "root_t"})
}
