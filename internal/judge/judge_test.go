package judge_test

import (
	"bytes"
	"compress/gzip"
	"debug/pe"
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/klauspost/compress/zstd"

	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

// files maps paths to contents. "-> X" is a link, and "" takes a path away.
type files map[string]string

func userland(arch string) files {
	program := testimage.Program(arch)
	return files{
		"lib": "-> usr/lib", "sbin": "-> usr/sbin", "etc/os-release": "-> ../usr/lib/os-release", "usr/lib/os-release": "ID=test\n",
		"usr/lib/systemd/systemd": program, "usr/sbin/mke2fs": program, "usr/sbin/e2fsck": program,
	}
}

func (f files) with(others ...files) files {
	all := maps.Clone(f)
	for _, other := range others {
		maps.Copy(all, other)
	}
	return all
}

func (f files) tree() fstest.MapFS {
	tree := fstest.MapFS{}
	for name, content := range f {
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			tree[name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
		} else if content != "" {
			tree[name] = &fstest.MapFile{Data: []byte(content), Mode: 0o755}
		}
	}
	return tree
}

func (f files) judge(t *testing.T, arch string) judge.Report {
	t.Helper()
	report, err := new(judge.Heads).Tree(f.tree(), arch)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func gzipped(s string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(s))
	_ = w.Close()
	return b.String()
}

func zstded(s string) string {
	w, _ := zstd.NewWriter(nil)
	return string(w.EncodeAll([]byte(s), nil))
}

// efi is the header of an EFI program.
func efi(machine uint16, sections ...string) string {
	b := bytes.NewBufferString("MZ\x00\x00zimg" + strings.Repeat("\x00", 0x34) + "\x40\x00\x00\x00PE\x00\x00")
	_ = binary.Write(b, binary.LittleEndian, pe.FileHeader{Machine: machine, NumberOfSections: uint16(len(sections))})
	for _, name := range sections {
		var h pe.SectionHeader32
		copy(h.Name[:], name)
		_ = binary.Write(b, binary.LittleEndian, h)
	}
	return b.String()
}

const (
	v, older = "6.10.0-1-test", "6.9.0-12-test"
	lib      = "usr/lib/modules/"
	// These cannot be unpacked.
	xz, lz4 = "\xfd7zXZ\x00 and so on", "\x02\x21\x4c\x18 and so on"
)

var (
	x86, arm  = testimage.Kernel("amd64", v), testimage.Kernel("arm64", v)
	zboot     = efi(pe.IMAGE_FILE_MACHINE_ARM64, ".text", ".data")
	uki       = efi(pe.IMAGE_FILE_MACHINE_AMD64, ".osrel", ".linux", ".initrd")
	initrd    = testimage.Initramfs(v)
	microcode = testimage.Cpio("kernel/x86/microcode/GenuineIntel.bin") + strings.Repeat("\x00", 300)
	modules   = files{lib + v + "/modules.dep": "x"}
	debian    = modules.with(files{"boot/vmlinuz-" + v: x86, "boot/initrd.img-" + v: initrd})
	debianOld = files{
		"boot/vmlinuz-" + older: testimage.Kernel("amd64", older), "boot/initrd.img-" + older: testimage.Initramfs(older), lib + older + "/modules.dep": "x",
	}
)

func cpioFor(version string, modules ...string) string {
	names := []string{"init", lib + version + "/modules.dep"}
	for _, m := range modules {
		names = append(names, lib+version+"/kernel/fs/"+m)
	}
	return testimage.Cpio(names...)
}

func TestEachFamilysKernelIsFound(t *testing.T) {
	for what, c := range map[string]struct {
		arch              string
		files             files
		kernel, initramfs string
	}{
		"Debian": {"amd64", debian, "boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"Debian before the /usr merge": {"amd64", debian.with(files{
			"lib": "", "sbin": "", lib + v + "/modules.dep": "", "usr/lib/systemd/systemd": "", "usr/sbin/mke2fs": "",
			"lib/modules/" + v + "/modules.dep": "x", "lib/systemd/systemd": testimage.Program("amd64"), "sbin/mke2fs": "x",
		}), "boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"the newest of two":         {"amd64", debian.with(debianOld), "boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"a purged kernel's remains": {"amd64", debian.with(files{lib + "6.11.0/modules.dep": "x"}), "boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"the link's choice of two": {"amd64", debian.with(files{
			"boot/vmlinuz": "-> vmlinuz-" + v, "boot/vmlinuz-7.0": testimage.Kernel("amd64", "7.0"), "boot/initrd.img-7.0": xz, lib + "7.0/modules.dep": "x",
		}), "boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"Ubuntu, with microcode and modules ahead of the rest": {"amd64", debian.with(debianOld, files{
			"boot/vmlinuz": "-> vmlinuz-" + v, "boot/vmlinuz.old": "-> vmlinuz-" + older, "boot/initrd.img": "-> initrd.img-" + v,
			"boot/initrd.img-" + v: microcode + microcode + cpioFor(v) + zstded(testimage.Cpio("init")),
		}), "boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"Ubuntu on arm64": {"arm64", debian.with(files{"boot/vmlinuz-" + v: gzipped(arm), "boot/initrd.img-" + v: lz4}), "boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"Ubuntu with a device tree stub": {"arm64", debian.with(files{"boot/vmlinuz-" + v: efi(pe.IMAGE_FILE_MACHINE_ARM64, ".hwids", ".dtbauto", ".linux")}),
			"boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"SUSE": {"amd64", modules.with(files{
			lib + v + "/vmlinuz": x86, lib + v + "/vmlinux.xz": xz, "boot/vmlinuz-" + v: "-> ../" + lib + v + "/vmlinuz", "boot/.vmlinuz-" + v + ".hmac": "x",
			"boot/initrd-" + v: microcode + zstded(cpioFor(v)),
		}), lib + v + "/vmlinuz", "boot/initrd-" + v},
		"Elemental on arm64": {"arm64", modules.with(files{
			lib + v + "/Image": arm, "boot/Image-" + v: "-> ../" + lib + v + "/Image", "boot/vmlinuz": "-> Image-" + v,
			"boot/elemental.initrd-" + v: xz, "boot/initrd": "-> elemental.initrd-" + v,
		}), lib + v + "/Image", "boot/elemental.initrd-" + v},
		"Kairos": {"amd64", modules.with(files{
			"boot/vmlinuz-" + v: x86, "boot/vmlinuz": "-> /boot/vmlinuz-" + v, "boot/initrd": microcode + xz, "boot/initrd.img": "-> initrd.img-" + v,
		}), "boot/vmlinuz-" + v, "boot/initrd"},
		"a stale /boot/initrd beside the right one": {"amd64", debian.with(files{"boot/vmlinuz": "-> vmlinuz-" + v, "boot/initrd": testimage.Initramfs(older)}),
			"boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		"a version that only the initramfs tells": {"arm64", modules.with(files{"boot/Image": arm, "boot/initrd": initrd, lib + older + "/modules.dep": "x"}),
			"boot/Image", "boot/initrd"},
		"Fedora, with rescue, debug and unified kernels": {"amd64", modules.with(files{
			"usr/sbin": "-> bin", "usr/sbin/mke2fs": "", "usr/sbin/e2fsck": "", "usr/bin/mke2fs": "x", "usr/bin/e2fsck": "x",
			lib + v + "/vmlinuz": x86, lib + v + "/vmlinuz-virt.efi": uki, "boot/initramfs-" + v + ".img": initrd,
			"boot/vmlinuz-0-rescue-abc": x86, "boot/initramfs-0-rescue-abc.img": initrd,
			lib + v + "+debug/vmlinuz": testimage.Kernel("amd64", v+"+debug"), lib + v + "+debug/modules.dep": "x", "boot/initramfs-" + v + "+debug.img": xz,
		}), lib + v + "/vmlinuz", "boot/initramfs-" + v + ".img"},
		"Fedora without GRUB": {"amd64", modules.with(files{lib + v + "/vmlinuz": x86, "boot/0123abcd/" + v + "/initrd": initrd}),
			lib + v + "/vmlinuz", "boot/0123abcd/" + v + "/initrd"},
		"bootc on arm64": {"arm64", modules.with(files{lib + v + "/vmlinuz": zboot, lib + v + "/initramfs.img": zstded(cpioFor(v))}),
			lib + v + "/vmlinuz", lib + v + "/initramfs.img"},
		"Arch, with an LTS kernel": {"amd64", modules.with(files{
			"boot/vmlinuz-linux": x86, "boot/initramfs-linux.img": cpioFor(v) + zstded(testimage.Cpio("init")), "boot/initramfs-linux-fallback.img": initrd,
			"boot/vmlinuz-linux-lts": testimage.Kernel("amd64", older), "boot/initramfs-linux-lts.img": xz, lib + older + "/modules.dep": "x",
		}), "boot/vmlinuz-linux", "boot/initramfs-linux.img"},
		"Arch, by its pkgbase": {"amd64", modules.with(files{lib + v + "/vmlinuz": x86, lib + v + "/pkgbase": "linux-zen\n", "boot/booster-linux-zen.img": xz}),
			lib + v + "/vmlinuz", "boot/booster-linux-zen.img"},
		"Arch on arm64": {"arm64", modules.with(files{"boot/Image": arm, "boot/Image.gz": gzipped(arm), "boot/initramfs-linux.img": initrd}),
			"boot/Image", "boot/initramfs-linux.img"},
		"Manjaro": {"amd64", modules.with(files{"boot/vmlinuz-6.10-x86_64": x86, "boot/initramfs-6.10-x86_64.img": xz}),
			"boot/vmlinuz-6.10-x86_64", "boot/initramfs-6.10-x86_64.img"},
	} {
		r := userland(c.arch).with(c.files).judge(t, c.arch)
		if want := (judge.Kernel{Version: v, Path: c.kernel, Initramfs: c.initramfs}); r.Kernel != want || len(r.Faults) > 0 {
			t.Errorf("%s: got %+v with faults %q, want %+v", what, r.Kernel, r.Faults, want)
		}
	}
}

func TestEachFaultIsNamed(t *testing.T) {
	kernel, initramfs := "boot/vmlinuz-"+v, "boot/initrd.img-"+v
	for what, c := range map[string]struct {
		change        files
		reasons, says string
	}{
		"an empty kernel":        {files{kernel: ""}, "no-kernel", "/boot"},
		"a link that leads out":  {files{kernel: "-> ../../../../proc/self/exe"}, "no-kernel", "/boot"},
		"a loop of links":        {files{kernel: "-> vmlinuz", "boot/vmlinuz": "-> " + "/" + kernel}, "no-kernel", "/boot"},
		"a dangling initramfs":   {files{initramfs: "", "boot/initrd.img": "-> /" + initramfs}, "no-initramfs", "update-initramfs"},
		"an old one's name":      {files{initramfs: "", "boot/initrd.img-" + older: xz}, "no-initramfs", "is for kernel " + older},
		"an old one's link":      {files{initramfs: "", "boot/initrd-" + older: xz, "boot/initrd": "-> initrd-" + older}, "no-initramfs", "is for kernel " + older},
		"an old one, renamed":    {files{initramfs: microcode + zstded(cpioFor(older))}, "no-initramfs", "is for kernel " + older},
		"no modules":             {files{lib + v + "/modules.dep": "", lib + v + "/build": "-> /usr/src"}, "no-modules", v},
		"old modules":            {files{lib + v + "/modules.dep": "", lib + older + "/modules.dep": "x"}, "no-modules", "are for kernel " + older},
		"an old kernel, renamed": {files{kernel: testimage.Kernel("amd64", older)}, "no-modules no-initramfs", "its kernel is " + older},
		"an arm64 kernel":        {files{kernel: arm}, "wrong-platform", "arm64"},
		"the same, in gzip":      {files{kernel: gzipped(arm)}, "wrong-platform", "arm64"},
		"the same, as zboot":     {files{kernel: zboot}, "wrong-platform", "arm64"},
		"an arm64 systemd":       {files{"usr/lib/systemd/systemd": testimage.Program("arm64")}, "wrong-platform", "systemd"},
		"a UKI as the kernel":    {files{kernel: uki}, "unified-kernel", kernel},
		"only a UKI":             {files{kernel: "", "boot/EFI/Linux/os.efi": uki}, "unified-kernel", "os.efi"},
		"OpenRC":                 {files{"usr/lib/systemd/systemd": "", "usr/sbin/openrc": "x"}, "unsupported-init", "OpenRC"},
		"BusyBox":                {files{"usr/lib/systemd/systemd": "", "usr/sbin/init": "-> /bin/busybox", "bin/busybox": "x"}, "unsupported-init", "BusyBox"},
		"three at once":          {files{"usr/lib/systemd/systemd": "", "usr/lib/os-release": "", "usr/sbin/e2fsck": ""}, "no-systemd no-os-release no-e2fsprogs", "e2fsck"},
		"an encrypted /var":      {files{"etc/crypttab": "var UUID=1", "etc/fstab": "/dev/mapper/var /var ext4"}, "encrypted-disk", "/var"},
		"a mirrored root":        {files{"etc/fstab": "# comment\n/dev/md0 / ext4"}, "mirrored-disk", "/dev/md0"},
		"a mirror of its own":    {files{"etc/fstab": "/dev/md0 /mnt ext4"}, "", ""},
		"made only for the build host": {files{lib + v + "/modules.builtin": "kernel/fs/proc.ko", initramfs: gzipped(cpioFor(v, "overlayfs/overlay.ko"))},
			"no-filesystem-driver", "--no-hostonly"},
	} {
		var reasons, messages []string
		for _, f := range userland("amd64").with(debian, c.change).judge(t, "amd64").Faults {
			reasons, messages = append(reasons, string(f.Reason)), append(messages, f.Message)
		}
		if strings.Join(reasons, " ") != c.reasons || !strings.Contains(strings.Join(messages, "\n"), c.says) {
			t.Errorf("%s: got %q: %q; want %s, with %q", what, reasons, messages, c.reasons, c.says)
		}
	}
}

func TestAFilesystemIsLackingOnlyOnEvidence(t *testing.T) {
	const ext4 = "kernel/fs/ext4/ext4.ko\n"
	bare := zstded(cpioFor(v))
	for what, c := range map[string]struct{ builtin, initramfs, lacking string }{
		"built in":             {ext4 + "kernel/fs/btrfs/btrfs.ko\n", bare, ""},
		"one each":             {ext4, zstded(cpioFor(v, "btrfs/btrfs.ko.xz")), ""},
		"no btrfs":             {ext4, microcode + bare, "btrfs"},
		"no ext4":              {"kernel/fs/proc.ko", cpioFor(v, "btrfs/btrfs.ko.zst") + bare, "ext4"},
		"no list":              {"", bare, ""},
		"a list that is cut":   {strings.Repeat(ext4, 4000), bare, ""},
		"an unknown format":    {ext4, microcode + xz, ""},
		"an unknown last part": {ext4, gzipped(cpioFor(v)) + xz, ""},
		"a cut archive":        {ext4, cpioFor(v)[:300], ""},
		"dracut's inner image": {ext4, testimage.Cpio("squash-root.img"), ""},
	} {
		r := userland("amd64").with(debian, files{lib + v + "/modules.builtin": c.builtin, "boot/initrd.img-" + v: c.initramfs}).judge(t, "amd64")
		if strings.Join(r.CannotMount, " ") != c.lacking || len(r.Faults) > 0 {
			t.Errorf("%s: it lacks %q, with faults %q; want %q", what, r.CannotMount, r.Faults, c.lacking)
		}
	}
}

func TestOSReleaseIsReadAsAShellWould(t *testing.T) {
	for content, want := range map[string]string{
		"IMAGE_VERSION=1.2\r\n":                         "1.2",
		"\ufeffIMAGE_VERSION='1 \"2\"' # note":          `1 "2"`,
		`IMAGE_VERSION="\"$(id)\" \n"`:                  `"$(id)" \n`,
		"IMAGE_TAG=\"2.1-4\"\n#IMAGE_VERSION=9":         "2.1-4",
		"IMAGE_VERSION=1\nIMAGE_TAG=3\nIMAGE_VERSION=2": "2",
	} {
		if r := userland("amd64").with(files{"usr/lib/os-release": content}).judge(t, "amd64"); r.Version != want {
			t.Errorf("%q has version %q, want %q", content, r.Version, want)
		}
	}
}

func FuzzTree(f *testing.F) {
	f.Add(x86, initrd, "ID=test", "../usr/lib/os-release")
	f.Add(uki, microcode+zstded(cpioFor(older)), "IMAGE_VERSION=\"a\\", "/../etc//./os-release")
	f.Add(gzipped(arm), cpioFor(v, "ext4/ext4.ko"), "/dev/mapper/a / ext4\na", ".")
	f.Fuzz(func(t *testing.T, kernel, initramfs, text, link string) {
		tree := userland("amd64").with(modules, files{
			"boot/vmlinuz": kernel, "boot/initrd": initramfs, "etc/os-release": "-> " + link, "usr/lib/os-release": text,
			"etc/fstab": text, "etc/crypttab": text, lib + v + "/pkgbase": text, lib + v + "/modules.builtin": text,
		})
		r := tree.judge(t, "amd64")
		if len(r.Faults) == 0 && (tree[r.Kernel.Path] == "" || tree[r.Kernel.Initramfs] == "") {
			t.Fatalf("it passed with %+v", r.Kernel)
		}
		if slices.ContainsFunc(r.Faults, func(f judge.Fault) bool { return strings.ContainsAny(f.Message, "\x1b\n") }) {
			t.Fatalf("a fault has control characters: %q", r.Faults)
		}
	})
}

func FuzzLayerHead(f *testing.F) {
	iso := testimage.ISO(0)[:judge.PayloadHead]
	layer := string(testimage.Layer{{Path: "a", Data: "a"}, {Path: "b.iso", Data: iso}}.Tar(f))
	for _, head := range []string{layer, gzipped(layer), zstded(layer), gzipped(iso), x86} {
		f.Add([]byte(head), uint16(0))
	}
	f.Fuzz(func(t *testing.T, head []byte, more uint16) {
		size := int64(len(head)) + int64(more)
		if p := judge.ReadLayerHead(head, size).Payload; p != nil && (p.Size < size/2 || p.Kind == "") {
			t.Fatalf("%+v is no payload of a layer of %d bytes", p, size)
		}
	})
}

// failingDisk cannot open one file.
type failingDisk struct {
	fstest.MapFS
	bad string
}

func (d failingDisk) Open(name string) (fs.File, error) {
	if name == d.bad {
		return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.EIO}
	}
	return d.MapFS.Open(name)
}

func TestAFailingDiskGivesNoVerdict(t *testing.T) {
	disk := failingDisk{userland("amd64").tree(), "usr/lib/os-release"}
	if _, err := new(judge.Heads).Tree(disk, "amd64"); !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v", err)
	}
}
