package deployment

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/cavaliergopher/cpio"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// earlyArchive has systemd in the initramfs skip the family's units, or is nil. rd.systemd.mask
// would not do: a target requires them, and so would fail.
func (i Info) earlyArchive() []byte {
	units := family.Named(i.Family).EarlyUnits
	if units == nil {
		return nil
	}
	const skip = "[Unit]\nConditionPathExists=!/\n"
	// Writes to a buffer do not fail.
	var b bytes.Buffer
	w := cpio.NewWriter(&b)
	mkdir := func(name string) { _ = w.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeDir | 0o755}) }
	for _, dir := range []string{"etc", "etc/systemd", "etc/systemd/system"} {
		mkdir(dir)
	}
	for _, unit := range units {
		dir := "etc/systemd/system/" + unit + ".service.d"
		mkdir(dir)
		_ = w.WriteHeader(&cpio.Header{Name: dir + "/osupgrade.conf", Mode: cpio.TypeReg | 0o644, Size: int64(len(skip))})
		_, _ = io.WriteString(w, skip)
	}
	_ = w.Close()
	return b.Bytes()
}

// microcodeNames are the archives in /boot that grub-mkconfig loads before the initramfs, in its order.
var microcodeNames = []string{"intel-uc.img", "intel-ucode.img", "amd-uc.img", "amd-ucode.img", "early_ucode.cpio", "microcode.cpio"}

// initrdPart is a file of the tree, or else an archive of ours.
type initrdPart struct {
	path    string
	archive []byte
	size    int64
}

// initrdParts lists what is joined into the one initrd that GRUB loads. The kernel looks for microcode
// only at the start, and cannot find the end of every compression, so the initramfs comes last.
func (i Info) initrdParts(tree fs.FS, initramfs string, guard []byte) (parts []initrdPart, _ error) {
	for _, name := range microcodeNames {
		path, info, err := judge.Resolve(tree, "boot/"+name)
		if fault.IsIO(err) {
			return nil, err
		}
		if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			parts = append(parts, initrdPart{path: path, size: info.Size()})
		}
	}
	if archive := i.earlyArchive(); archive != nil {
		parts = append(parts, initrdPart{archive: archive, size: int64(len(archive))})
	}
	if !i.Unguarded {
		parts = append(parts, initrdPart{archive: guard, size: int64(len(guard))})
	}
	info, err := fs.Lstat(tree, initramfs)
	if err != nil {
		return nil, err
	}
	return append(parts, initrdPart{path: initramfs, size: info.Size()}), nil
}

// paddingAfter aligns the next archive, as the kernel requires. At a whole block, btrfs can share its extents too.
func paddingAfter(size int64) int64 { return -size & (footprint.BlockSize - 1) }

// prepareEntry joins the parts of the initrd, so that the grub.cfg of any release loads them all.
func (t *tree) prepareEntry(info Info, parts Parts) error {
	guard, err := t.guardArchive(info, parts)
	if err != nil {
		return err
	}
	initrd, err := info.initrdParts(os.DirFS(t.root), parts.Initramfs, guard)
	if err != nil {
		return err
	}
	const kernelCopy, initrdCopy = Dir + "/vmlinuz.new", Dir + "/initrd.new"
	kernel, err := t.toLink([]initrdPart{{path: parts.Kernel}}, kernelCopy)
	if err != nil {
		return err
	}
	initramfs, err := t.toLink(initrd, initrdCopy)
	if err != nil {
		return err
	}
	if err := bootloader.PrepareEntry(t.root, kernel, initramfs); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(t.path(kernelCopy)), os.RemoveAll(t.path(initrdCopy)))
}

// toLink gives the file that GRUB is to load: the image's own, or a copy under the name temp. It is a copy
// if there are several parts, or if the image hides the file. Only root can read it unless all can read each part.
func (t *tree) toLink(parts []initrdPart, temp string) (string, error) {
	mode := fs.FileMode(0o644)
	for _, part := range parts {
		if part.path == "" {
			continue
		}
		hidden, err := isHidden(os.DirFS(t.root), part.path)
		if err != nil || len(parts) == 1 && !hidden {
			return part.path, err
		}
		info, err := os.Lstat(t.path(part.path))
		if err != nil {
			return "", err
		}
		if hidden || info.Mode()&0o044 != 0o044 {
			mode = 0o600
		}
	}
	if err := t.join(temp, parts); err != nil {
		return "", err
	}
	return temp, os.Chmod(t.path(temp), mode)
}

func (t *tree) join(name string, parts []initrdPart) error {
	out, err := os.OpenFile(t.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	var padding int64
	for _, part := range parts {
		if _, err = out.Write(append(make([]byte, padding), part.archive...)); err == nil && part.path != "" {
			err = appendFile(out, t.path(part.path))
		}
		if err != nil {
			break
		}
		padding = paddingAfter(part.size)
	}
	return errors.Join(err, out.Close())
}

func appendFile(out *os.File, from string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	_, err = io.Copy(out, in)
	return err
}
