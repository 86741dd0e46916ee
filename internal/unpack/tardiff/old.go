package tardiff

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Old holds the files of the image that patches start from, end to end in one scratch file.
type Old struct {
	scratch *os.File

	mu      sync.Mutex
	size    int64
	offsets map[*fileindex.Entry]int64
	failure error

	// stored has the offset of every content, also of files that a later layer has hidden.
	stored  map[fileindex.Sum]int64
	byPath  map[string]*oldFile
	bySum   map[fileindex.Sum]*oldFile
	pairing pairing
}

type oldFile struct {
	path         string
	offset, size int64
}

// NewOld takes an empty file, which stays the caller's.
func NewOld(scratch *os.File) *Old {
	return &Old{scratch: scratch, offsets: map[*fileindex.Entry]int64{}}
}

// Keep returns the function that stores an entry's content. The entry must have its Sum by the time of List.
func (o *Old) Keep(e *fileindex.Entry) func(io.Reader) {
	o.mu.Lock()
	defer o.mu.Unlock()
	offset := o.size
	o.offsets[e], o.size = offset, offset+e.Size
	return func(content io.Reader) {
		if _, err := io.Copy(io.NewOffsetWriter(o.scratch, offset), content); err != nil {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.failure = err
		}
	}
}

// List names the files that a patch may read: those of the finished tree.
func (o *Old) List(tree []fileindex.Entry) error {
	o.stored = map[fileindex.Sum]int64{}
	for e, offset := range o.offsets {
		o.stored[e.Sum] = offset
	}
	o.offsets, o.byPath, o.bySum, o.pairing = nil, map[string]*oldFile{}, map[fileindex.Sum]*oldFile{}, pairing{}
	for _, e := range tree {
		offset, kept := o.stored[e.Sum]
		// Skip sparse files: other tar-diff readers see them in their tar encoding, or not at all.
		if !kept || e.Type != fileindex.File || e.Size == 0 || e.Sparse || isObject(e.Path) {
			continue
		}
		f := &oldFile{e.Path, offset, e.Size}
		if o.byPath[f.path] = f; o.bySum[e.Sum] == nil {
			o.bySum[e.Sum] = f
		}
		o.pairing.add(f)
	}
	return o.failure
}

// Open is an Opener.
func (o *Old) Open(path string) (Source, error) {
	f := o.byPath[path]
	if f == nil {
		return Source{}, fmt.Errorf("the old image has no file %q", path)
	}
	return Source{ReaderAt: io.NewSectionReader(o.scratch, f.offset, f.size), Size: f.size}, nil
}

// Content reads a file of any of the old image's layers, whether or not its tree has it.
func (o *Old) Content(e fileindex.Entry) (io.Reader, error) {
	offset, kept := o.stored[e.Sum]
	if !kept {
		return nil, fmt.Errorf("the old image's layers have no file %q", e.Path)
	}
	return io.NewSectionReader(o.scratch, offset, e.Size), nil
}

// mapped calls use with a part of a file, memory-mapped so that the kernel can evict it.
func mapped(f *os.File, offset, size int64, use func([]byte) error) error {
	if size == 0 {
		return use(nil)
	}
	before := offset % int64(os.Getpagesize())
	data, err := unix.Mmap(int(f.Fd()), offset-before, int(before+size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map a scratch file: %w", err)
	}
	return errors.Join(use(data[before:]), unix.Munmap(data))
}
