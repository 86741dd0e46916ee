package cli_test

import (
	"io/fs"
	"os"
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
