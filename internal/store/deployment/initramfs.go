package deployment

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/cavaliergopher/cpio"

	"github.com/osupgrade/osupgrade/internal/base/family"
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
	// The next archive must be aligned. At a whole block, btrfs can share its extents too.
	return append(b.Bytes(), make([]byte, -b.Len()&(footprint.BlockSize-1))...)
}

// prepareEntry puts the early archive first: the kernel cannot find the end of every compression.
func (t *tree) prepareEntry(info Info, parts Parts) error {
	archive := info.earlyArchive()
	if archive == nil {
		return bootloader.PrepareEntry(t.root, parts.Kernel, parts.Initramfs)
	}
	const joined = Dir + "/initrd.new"
	if err := concatenate(t.path(joined), archive, t.path(parts.Initramfs)); err != nil {
		return err
	}
	if err := bootloader.PrepareEntry(t.root, parts.Kernel, joined); err != nil {
		return err
	}
	return os.Remove(t.path(joined))
}

func concatenate(to string, head []byte, from string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = out.Write(head); err == nil {
		_, err = io.Copy(out, in)
	}
	return errors.Join(err, out.Close())
}
