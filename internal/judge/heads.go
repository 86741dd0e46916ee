package judge

import (
	"io"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// How much of each kind of file is read.
const (
	programHead = 20
	initHead    = 1 << 10
	kernelHead  = 32 << 10
	maxText     = 64 << 10
)

// Heads tells a scan how many bytes to keep from the start of each file, so that Tree can judge the image
// without writing it. It decides by the file's name in the layer, within a fixed memory budget. Use a new
// Heads for each scan.
type Heads struct {
	text, policies, kernels, large, objects atomic.Int64
	// initramfses has a summary of each file that may be an initramfs, since such files are too large to keep.
	initramfses map[*fileindex.Entry]*initramfs
	// judged caches the summaries that Tree has used.
	judged map[initramfsKey]initramfs
}

// ForWritten returns the Heads for judging the same image once it is extracted. It reuses the summaries,
// because unpacking an xz initramfs again takes seconds. h may be nil.
func (h *Heads) ForWritten() *Heads {
	if h == nil {
		return new(Heads)
	}
	return &Heads{judged: h.judged}
}

// Want returns how many bytes of a file to keep. It may be called from several goroutines.
func (h *Heads) Want(name string, size int64) int {
	base := path.Base(name)
	object := isObject(name)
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
	case base == "systemd":
		return take(&h.text, 4<<20, initHead)
	case strings.Contains(name, "/contexts/files/file_contexts") && !strings.HasSuffix(name, ".bin"):
		return take(&h.policies, 8<<20, size)
	case IsKernelPath(base), strings.HasSuffix(base, ".efi"):
		return take(&h.kernels, 4<<20, kernelHead)
	case mayBePayload(size), object && size > 4<<20:
		return take(&h.large, 8<<20, PayloadHead)
	case object && size <= 2<<10:
		return take(&h.objects, 32<<20, size)
	}
	return int(min(size, programHead))
}

// Reader returns a function that reads and summarizes a file that may be an initramfs. For any other file it
// returns nil. Calls must not overlap.
func (h *Heads) Reader(e *fileindex.Entry) func(io.Reader) {
	const maxFiles = 256
	base := path.Base(e.Path)
	named := (strings.Contains(base, "initrd") || strings.Contains(base, "initramfs") || strings.Contains(base, "booster")) &&
		(strings.Contains(e.Path, "boot/") || strings.Contains(e.Path, "modules/"))
	if large := isObject(e.Path) && e.Size > 4<<20; !named && !large || len(h.initramfses) == maxFiles {
		return nil
	}
	if h.initramfses == nil {
		h.initramfses = map[*fileindex.Entry]*initramfs{}
	}
	found := new(initramfs)
	h.initramfses[e] = found
	return func(content io.Reader) { *found = readInitramfs(content, e.Size) }
}

// isObject reports whether name is in an ostree repository. There a file's content is stored under its hash,
// and its real name is a hard link.
func isObject(name string) bool { return strings.Contains(name, "ostree/repo/objects/") }

// isSetting reports whether Tree or an adoption may read the file as text. That includes any small *-release file, since
// os-release may be a link to one.
func isSetting(name, base string, size int64) bool {
	return strings.Contains(base, "os-release") || strings.HasSuffix(base, "-release") && size <= 4<<10 ||
		slices.Contains([]string{"pkgbase", "modules.builtin", "fstab", "crypttab", "passwd", "group", "bootargs.cfg", "customizable_types"}, base) ||
		strings.HasSuffix(name, "selinux/config") || strings.Contains(name, "kargs.d/") || isLoginSetting(name, base)
}

// isLoginSetting reports whether an adoption may read the file to find out who could log in.
func isLoginSetting(name, base string) bool {
	return strings.Contains(name, "sshd_config") || strings.Contains(name, "etc/ssh/") && base != "moduli" || strings.Contains(name, "pam.d/") ||
		strings.Contains(name, "etc/authselect/") || strings.HasPrefix(base, "opensshserver.") ||
		slices.Contains([]string{"nsswitch.conf", "ssh.service", "sshd.service"}, base)
}
