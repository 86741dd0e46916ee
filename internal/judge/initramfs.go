package judge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// These bound the work that the initramfs files of one tree can cause.
const (
	maxInitramfsScan  = 1 << 30
	maxInitramfsScans = 8
	maxModules        = 20_000
	maxAliases        = 4 << 20
)

var modulesInInitramfs = regexp.MustCompile(`^(?:usr/)?lib/modules/(\d[^/]*)/.`)

// initramfs is what the files inside an initramfs tell about it.
type initramfs struct {
	versions []string // of the kernels that it has modules for
	modules  map[string]bool
	aliases  []byte // its modules.alias
	// marks lists the files that identify the program that built it.
	marks []string
	// programs lists the assemblers that it contains.
	programs            []string
	hasInit, checksFIPS bool
	// seenAll is true if the name of each file in it was seen.
	seenAll bool
	// complete is true if modules lists all its modules, so that one that is not listed is really missing.
	complete bool
}

// initramfsKey tells files apart within one image.
type initramfsKey struct {
	path string
	size int64
}

func (t tree) initramfs(file string) initramfs {
	info, err := fs.Lstat(t.FS, file)
	if err != nil {
		return initramfs{}
	}
	key := initramfsKey{file, info.Size()}
	if _, ok := t.heads.judged[key]; !ok && len(t.heads.judged) < maxInitramfsScans {
		t.heads.judged[key] = t.findOrReadInitramfs(file, info)
	}
	return t.heads.judged[key]
}

// findOrReadInitramfs uses the summary from the scan if there is one, and otherwise reads the file.
func (t tree) findOrReadInitramfs(file string, info fs.FileInfo) initramfs {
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

// readInitramfs reads a series of cpio archives, each of which may be compressed. Microcode, and on Ubuntu the
// modules, are in uncompressed ones.
func readInitramfs(f io.Reader, size int64) initramfs {
	found := initramfs{modules: map[string]bool{}, complete: true}
	stored, unpacked := &io.LimitedReader{R: f, N: maxInitramfsScan}, &io.LimitedReader{N: maxInitramfsScan}
	r := bufio.NewReaderSize(stored, 64<<10)
	ended := found.scan(r)
	for streams := 0; !ended && streams < maxInitramfsScans; streams++ {
		inner := decompress(r)
		if inner == nil {
			break
		}
		if z, ok := inner.(*gzip.Reader); ok {
			z.Multistream(false) // what follows may be in another format
		}
		unpacked.R = inner
		whole := found.scan(bufio.NewReaderSize(unpacked, 64<<10)) && unpacked.N > 0
		if _ = inner.Close(); !whole {
			break
		}
		ended = found.scan(r)
	}
	found.seenAll = ended && maxInitramfsScan-stored.N == size
	found.complete = found.complete && found.seenAll && len(found.marks)+len(found.versions)+len(found.modules) > 0
	return found
}

// scan reads cpio archives in the "newc" format until something else follows. It reports whether it reached
// the end of the stream after a complete archive.
func (i *initramfs) scan(r *bufio.Reader) bool {
	const headerSize, sizeField, nameField, trailer = 110, 54, 94, "TRAILER!!!"
	for name := trailer; ; {
		h, err := r.Peek(headerSize)
		if padding := len(h) - len(bytes.TrimLeft(h, "\x00")); padding > 0 {
			_, _ = r.Discard(padding)
			continue
		}
		if err != nil || !hasMagic(h, 0, "07070") {
			return len(h) == 0 && errors.Is(err, io.EOF) && name == trailer
		}
		size, err1 := strconv.ParseUint(string(h[sizeField:sizeField+8]), 16, 31)
		nameSize, err2 := strconv.ParseUint(string(h[nameField:nameField+8]), 16, 12)
		h, err = r.Peek(headerSize + int(nameSize))
		if err != nil || err1 != nil || err2 != nil {
			return false
		}
		name = strings.TrimLeft(strings.TrimPrefix(strings.TrimRight(string(h[headerSize:]), "\x00"), "./"), "/")
		_, _ = r.Discard((len(h) + 3) &^ 3)
		content := &io.LimitedReader{R: r, N: int64(size)}
		i.note(name, content)
		_, _ = r.Discard(int(content.N))
	}
}

func (i *initramfs) note(name string, content io.Reader) {
	if m := modulesInInitramfs.FindStringSubmatch(name); m != nil && len(i.versions) < maxCandidates && !slices.Contains(i.versions, m[1]) {
		i.versions = append(i.versions, m[1])
	}
	if mark := strings.TrimPrefix(name, "usr/"); isBuilderMark(mark) && !slices.Contains(i.marks, mark) {
		i.marks = append(i.marks, mark)
	}
	if program := path.Base(name); strings.HasSuffix(path.Dir(name), "bin") && assemblers[program] != "" && !slices.Contains(i.programs, program) {
		i.programs = append(i.programs, program)
	}
	i.hasInit = i.hasInit || name == "init"
	i.checksFIPS = i.checksFIPS || strings.HasSuffix(name, "bin/"+fipsScript)
	switch module := moduleName(name); {
	case module != "" && len(i.modules) < maxModules:
		i.modules[module] = true
	// The list is incomplete if it is full, or if dracut has packed most files into a filesystem image.
	case module != "", slices.Contains([]string{".img", ".sqfs", ".squashfs", ".erofs"}, path.Ext(name)):
		i.complete = false
	case path.Base(name) == "modules.alias":
		i.aliases, _ = io.ReadAll(io.LimitReader(content, maxAliases))
	}
}

// moduleName returns "xen_blkfront" for kernel/drivers/block/xen-blkfront.ko.zst, and "" for a
// file that is not a module.
func moduleName(file string) string {
	if name, compression, ok := strings.Cut(path.Base(file), ".ko"); ok && (compression == "" || compression[0] == '.') {
		return strings.ReplaceAll(name, "-", "_")
	}
	return ""
}
