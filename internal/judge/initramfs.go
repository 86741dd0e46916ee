package judge

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// These bound the work that the initramfs files of one tree can cause.
const (
	maxInitramfsScan  = 512 << 20
	maxInitramfsScans = 8
)

// rootFilesystems are those of the two layouts.
var rootFilesystems = []string{"ext4", "btrfs"}

var modulesInInitramfs = regexp.MustCompile(`^(?:\./)?(?:usr/)?lib/modules/(\d[^/]*)/.`)

// initramfs is what the file names inside an initramfs tell about it.
type initramfs struct {
	versions    []string // of the kernels that it has modules for
	filesystems []string // those of rootFilesystems that it has a module for
	// complete is true if every name was seen, so that an absence means something.
	complete bool
}

// decompress returns the content of a gzip or zstd stream, or nil for another.
func decompress(r *bufio.Reader) io.ReadCloser {
	magic, _ := r.Peek(4)
	switch {
	case hasMagic(magic, 0, "\x1f\x8b"):
		if z, err := gzip.NewReader(r); err == nil {
			return z
		}
	case hasMagic(magic, 0, "\x28\xb5\x2f\xfd") || hasMagic(magic, 1, "\x2a\x4d\x18"):
		z, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(32<<20))
		if err == nil {
			return z.IOReadCloser()
		}
	}
	return nil
}

func (t tree) initramfs(file string) initramfs {
	if _, ok := t.initramfses[file]; !ok && len(t.initramfses) < maxInitramfsScans {
		t.initramfses[file] = t.findOrReadInitramfs(file)
	}
	return t.initramfses[file]
}

// findOrReadInitramfs prefers what a scan saw as the file streamed by.
func (t tree) findOrReadInitramfs(file string) initramfs {
	info, err := fs.Lstat(t.FS, file)
	if err != nil {
		return initramfs{}
	}
	if entry, _ := info.Sys().(*fileindex.Entry); t.heads.initramfses[entry] != nil {
		return *t.heads.initramfses[entry]
	}
	f, err := t.Open(file)
	if err != nil {
		return initramfs{}
	}
	defer f.Close()
	return readInitramfs(f, info.Size())
}

// readInitramfs reads a series of cpio archives, of which the last may be
// compressed. Microcode, and on Ubuntu the modules, come in the plain ones.
func readInitramfs(f io.Reader, size int64) (found initramfs) {
	found.complete = true
	stored := &io.LimitedReader{R: f, N: maxInitramfsScan}
	r := bufio.NewReaderSize(stored, 64<<10)
	ended := found.scan(r)
	if inner := decompress(r); inner != nil {
		defer inner.Close()
		unpacked := &io.LimitedReader{R: inner, N: maxInitramfsScan}
		ended = found.scan(bufio.NewReaderSize(unpacked, 64<<10)) && unpacked.N > 0
	}
	found.complete = found.complete && ended && maxInitramfsScan-stored.N == size
	return found
}

// scan reads archives in the "newc" format for as long as there are any. It
// reports whether the stream ended with the end of one.
func (i *initramfs) scan(r *bufio.Reader) bool {
	const headerSize, sizeField, nameField = 110, 54, 94
	for name := ""; ; {
		h, err := r.Peek(headerSize)
		if padding := len(h) - len(strings.TrimLeft(string(h), "\x00")); padding > 0 {
			_, _ = r.Discard(padding)
			continue
		}
		if err != nil || !hasMagic(h, 0, "07070") {
			return len(h) == 0 && errors.Is(err, io.EOF) && name == "TRAILER!!!"
		}
		size, err1 := strconv.ParseUint(string(h[sizeField:sizeField+8]), 16, 31)
		nameSize, err2 := strconv.ParseUint(string(h[nameField:nameField+8]), 16, 12)
		h, err = r.Peek(headerSize + int(nameSize))
		if err != nil || err1 != nil || err2 != nil {
			return false
		}
		name = strings.TrimRight(string(h[headerSize:]), "\x00")
		i.note(name)
		_, _ = r.Discard((len(h)+3)&^3 + int(size))
	}
}

func (i *initramfs) note(name string) {
	if m := modulesInInitramfs.FindStringSubmatch(name); m != nil && len(i.versions) < maxCandidates && !slices.Contains(i.versions, m[1]) {
		i.versions = append(i.versions, m[1])
	}
	if module := moduleName(name); slices.Contains(rootFilesystems, module) && !slices.Contains(i.filesystems, module) {
		i.filesystems = append(i.filesystems, module)
	}
	// dracut can put most of itself in a filesystem image.
	if slices.Contains([]string{".img", ".sqfs", ".squashfs", ".erofs"}, path.Ext(name)) {
		i.complete = false
	}
}

// moduleName is "ext4" for kernel/fs/ext4/ext4.ko.zst, and "" for what is no module.
func moduleName(file string) string {
	if name, _, ok := strings.Cut(path.Base(file), ".ko"); ok {
		return name
	}
	return ""
}

// cannotMount lists the filesystems that are neither built into a kernel nor in its
// initramfs, as happens when the initramfs was made for the build host only.
func cannotMount(t tree, k Kernel) []string {
	list := moduleDir(t, k.Version) + "/modules.builtin"
	found := t.initramfs(k.Initramfs)
	if !found.complete || !t.readsWhole(list) {
		return nil
	}
	have := slices.Clone(found.filesystems)
	for _, line := range t.lines(list) {
		have = append(have, moduleName(line))
	}
	var lacking []string
	for _, name := range rootFilesystems {
		if !slices.Contains(have, name) {
			lacking = append(lacking, name)
		}
	}
	return lacking
}
