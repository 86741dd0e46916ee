package machine

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// virtualFormat is a hypervisor's format for a disk.
type virtualFormat struct {
	suffix string
	// output is what qemu-img convert needs to write it, with the format's name second.
	output  []string
	maxSize int64
	// anySectors is set if the format leaves the sector size to the hypervisor.
	anySectors bool
	// magic starts the file, or its last sector.
	magic string
}

var virtualFormats = []virtualFormat{
	{".qcow2", []string{"-O", "qcow2"}, 2 << 50, true, "QFI\xfb"},
	// Azure takes only a fixed one. Without force_size it would be rounded to a disk geometry.
	{".vhd", []string{"-O", "vpc", "-o", "subformat=fixed,force_size=on"}, 2040 << 30, false, "conectix"},
	{".vhdx", []string{"-O", "vhdx"}, 64 << 40, false, "vhdxfile"},
	// This is the kind that is imported, as in an OVA.
	{".vmdk", []string{"-O", "vmdk", "-o", "subformat=streamOptimized"}, 2040 << 30, false, "KDMV"},
}

// formatByName gives the format that a file's name asks for. A device is raw, whatever its name.
func formatByName(path string) (virtualFormat, bool) {
	info, err := os.Stat(path)
	i := slices.IndexFunc(virtualFormats, func(f virtualFormat) bool { return strings.EqualFold(filepath.Ext(path), f.suffix) })
	if i < 0 || err == nil && !info.Mode().IsRegular() {
		return virtualFormat{}, false
	}
	return virtualFormats[i], true
}

// refuseVirtual looks at the content and not at the name, since older releases wrote a raw disk under any name.
func refuseVirtual(path string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || os.Geteuid() != 0 {
		return nil // opening the disk says what is wrong
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for _, at := range []int64{0, max(0, info.Size()-512)} {
		start := make([]byte, 8)
		if _, err := f.ReadAt(start, at); err != nil && !errors.Is(err, io.EOF) {
			return fault.IO(path, err)
		}
		for _, format := range virtualFormats {
			if bytes.HasPrefix(start, []byte(format.magic)) {
				return fault.Usage.Errorf(reason.UnsupportedDisk, "%s is a %s file, and only install writes those: make a raw copy with qemu-img convert -f %s -O raw, or attach it with qemu-nbd",
					path, format.suffix, format.output[1])
			}
		}
	}
	return nil
}
