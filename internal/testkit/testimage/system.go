package testimage

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
)

// KernelVersion is the version of the kernel in OS.
const KernelVersion = "6.1.0-1-test"

// OS is an operating system of a few kilobytes. It has the shape of a bootable
// one, but nothing in it runs. Its first layer is the same in every version;
// the second has os-release, with the version as IMAGE_VERSION, and the files.
func OS(version string, files ...File) Image {
	base := append(Userland(runtime.GOARCH), DebianKernel(runtime.GOARCH, KernelVersion)...)
	return Image{Layers: []Layer{base, append(Layer{OSRelease(version)}, files...)}}
}

// ISOCarrier is a small userland under a layer that holds one ISO of the given
// size, which does not compress: /elemental-iso/installer.iso.
func ISOCarrier(size int) Image {
	return Image{Layers: []Layer{
		{{Path: "bin/sh", Data: Program(runtime.GOARCH), Mode: 0o755}, OSRelease("5.5")},
		{{Path: "elemental-iso", Dir: true}, {Path: "elemental-iso/installer.iso", Data: ISO(size)}},
	}}
}

// OSRelease is /usr/lib/os-release. An empty version leaves IMAGE_VERSION out.
func OSRelease(version string) File {
	data := "NAME=\"Test Linux\"\nPRETTY_NAME=\"Test Linux 1\"\nID=test\nVERSION_ID=1\n"
	if version != "" {
		data += fmt.Sprintf("IMAGE_VERSION=%q\n", version)
	}
	return File{Path: "usr/lib/os-release", Data: data}
}

// Userland is all that a bootable image needs but the kernel and os-release.
func Userland(arch string) Layer {
	var layer Layer
	for _, dir := range []string{
		"boot", "dev", "etc", "home", "proc", "root", "run", "srv", "sys", "tmp",
		"usr", "usr/bin", "usr/lib", "usr/sbin", "var", "var/lib",
	} {
		layer = append(layer, File{Path: dir, Dir: true})
	}
	for _, program := range []string{"usr/bin/sh", "usr/lib/systemd/systemd", "usr/sbin/mke2fs", "usr/sbin/e2fsck", "usr/sbin/resize2fs"} {
		layer = append(layer, File{Path: program, Data: Program(arch), Mode: 0o755})
	}
	return append(layer,
		File{Path: "bin", Link: "usr/bin"},
		File{Path: "lib", Link: "usr/lib"},
		File{Path: "sbin", Link: "usr/sbin"},
		File{Path: "usr/sbin/init", Link: "/lib/systemd/systemd"},
		File{Path: "usr/sbin/mkfs.ext4", Link: "mke2fs"},
		File{Path: "etc/os-release", Link: "../usr/lib/os-release"},
		File{Path: "etc/passwd", Data: "root:x:0:0:root:/root:/bin/sh\n"},
		File{Path: "etc/group", Data: "root:x:0:\n"},
		File{Path: "etc/shadow", Data: "root:*:19000:0:99999:7:::\n", Mode: 0o640},
	)
}

// DebianKernel is a kernel, its initramfs and its modules, where Debian has them.
func DebianKernel(arch, version string) Layer {
	return Layer{
		{Path: "boot/vmlinuz-" + version, Data: Kernel(arch, version)},
		{Path: "boot/initrd.img-" + version, Data: Initramfs(version)},
		Modules(version),
	}
}

// StandIn is a tiny file that passes for an image's own osupgrade. A deployment then
// gets no copy of the real binary, which would be nearly all of a test's disk.
func StandIn(arch string) File {
	return File{Path: "usr/bin/osupgrade", Mode: 0o755, Data: Program(arch) + "\x00osupgrade boots format 1\x00"}
}

// Modules is the one file that stands for a kernel's modules.
func Modules(version string) File {
	return File{Path: "usr/lib/modules/" + version + "/modules.dep", Data: "kernel/fs/ext4/ext4.ko:\n"}
}

// Kernel is the header of a Linux kernel for amd64 or arm64.
func Kernel(arch, version string) string {
	b := make([]byte, 4096)
	if arch == "arm64" {
		copy(b[0x38:], "ARM\x64")
		copy(b[0x400:], version)
		return string(b)
	}
	copy(b[0x1fe:], "\x55\xaa\xeb\x66HdrS\x0f\x02")
	binary.LittleEndian.PutUint16(b[0x20e:], 0x400-0x200)
	b[0x236] = 1 // XLF_KERNEL_64
	copy(b[0x400:], version+" (test) #1 SMP")
	return string(b)
}

// Initramfs is a compressed cpio archive that names the kernel's modules.
func Initramfs(version string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(Cpio("init", "usr/lib/modules/"+version+"/modules.dep")))
	_ = w.Close()
	return b.String()
}

// Cpio is an archive of empty files, in the format that the kernel reads.
func Cpio(names ...string) string {
	var files Layer
	for _, name := range names {
		files = append(files, File{Path: name})
	}
	return files.Cpio()
}

// Cpio is the layer as an initramfs.
func (l Layer) Cpio() string {
	var b bytes.Buffer
	for _, f := range append(slices.Clone(l), File{Path: "TRAILER!!!"}) {
		mode := 0o100000 | cmp.Or(f.Mode, 0o644)
		if f.Dir {
			mode = 0o040755
		} else if f.Link != "" {
			mode, f.Data = 0o120777, f.Link
		}
		b.WriteString("070701")
		for _, field := range []int{1, int(mode), 0, 0, 1, 0, len(f.Data), 0, 0, 0, 0, len(f.Path) + 1, 0} {
			fmt.Fprintf(&b, "%08x", field)
		}
		for _, part := range []string{f.Path + "\x00", f.Data} {
			b.WriteString(part)
			b.Write(make([]byte, -b.Len()&3))
		}
	}
	return b.String()
}

// Program is the header of an executable for amd64 or arm64.
func Program(arch string) string {
	machine := elf.EM_X86_64
	if arch == "arm64" {
		machine = elf.EM_AARCH64
	}
	b := make([]byte, 64)
	copy(b, elf.ELFMAG+"\x02\x01\x01")
	binary.LittleEndian.PutUint16(b[16:], uint16(elf.ET_EXEC))
	binary.LittleEndian.PutUint16(b[18:], uint16(machine))
	binary.LittleEndian.PutUint32(b[20:], uint32(elf.EV_CURRENT))
	return string(b)
}

// ISO is noise with the volume descriptor of ISO 9660. It has at least 64 KiB.
func ISO(size int) string {
	b := []byte(Noise(9660, max(size, 64<<10)))
	clear(b[:0x8000])
	copy(b[0x8000:], "\x01CD001\x01")
	return string(b)
}

// Noise is data that does not compress, and is the same for the same seed.
func Noise(seed uint64, size int) string {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	b := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(b)
	return string(b)
}
