package judge

import (
	"path"
	"slices"
	"strings"
	"sync/atomic"
)

// How much of each kind of file is read.
const (
	programHead   = 20
	kernelHead    = 32 << 10
	maxText       = 64 << 10
	initramfsHead = 6 << 20
)

// Heads says how much of each file Tree will want, for a scan that keeps no
// more. It goes by the name under which the content comes, and keeps to a fixed
// budget. One value serves one scan.
type Heads struct {
	text, kernels, large, initramfs, objects atomic.Int64
}

// Want may be called from several goroutines.
func (h *Heads) Want(name string, size int64) int {
	base := path.Base(name)
	// In an ostree image the contents come under their hashes, and the names
	// that matter are hardlinks.
	object := strings.Contains(name, "ostree/repo/objects/")
	take := func(spent *atomic.Int64, budget, n int64) int {
		if n = min(n, size); spent.Add(n) > budget {
			spent.Add(-n)
			n = min(size, programHead)
		}
		return int(n)
	}
	switch {
	case isSetting(name, base, size):
		return take(&h.text, 4<<20, maxText)
	case (strings.Contains(base, "initrd") || strings.Contains(base, "initramfs")) && (strings.Contains(name, "boot/") || strings.Contains(name, "modules/")):
		return take(&h.initramfs, 2*initramfsHead, initramfsHead)
	case IsKernelPath(base), strings.HasSuffix(base, ".efi"):
		return take(&h.kernels, 4<<20, kernelHead)
	case mayBePayload(size), object && size > 4<<20:
		return take(&h.large, 8<<20, PayloadHead)
	case object && size <= 2<<10:
		return take(&h.objects, 32<<20, size)
	}
	return int(min(size, programHead))
}

// isSetting allows for an os-release that is a link to a distribution's own name.
func isSetting(name, base string, size int64) bool {
	return strings.Contains(base, "os-release") || strings.HasSuffix(base, "-release") && size <= 4<<10 ||
		slices.Contains([]string{"pkgbase", "modules.builtin", "fstab", "crypttab"}, base) || strings.HasSuffix(name, "selinux/config")
}
