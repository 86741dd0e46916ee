package fileindex

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

var typeOfMode = map[uint32]Type{
	unix.S_IFREG: File, unix.S_IFDIR: Dir, unix.S_IFLNK: Symlink, unix.S_IFCHR: Char,
	unix.S_IFBLK: Block, unix.S_IFIFO: Fifo, unix.S_IFSOCK: Socket,
}

// TypeOf gives the type of a file on disk.
func TypeOf(st *unix.Stat_t) Type { return typeOfMode[st.Mode&unix.S_IFMT] }

// Source says where a file's content is read from.
type Source int

const (
	// Cache suits a file that was just written.
	Cache Source = iota
	// Disk bypasses the page cache, and so checks what will be there after a reboot. It also takes half the
	// CPU time, and evicts nothing from the cache.
	Disk
	// nowhere skips the content, and leaves the sum zero.
	nowhere
)

// Describe returns the Entry for a name in a directory, given its Stat. It hashes a file's
// content, and leaves Path empty.
func Describe(ctx context.Context, dir beneath.Dir, name string, st *unix.Stat_t, from Source) (e Entry, err error) {
	seconds, nanos := st.Mtim.Unix()
	e = Entry{
		Type: TypeOf(st), Mode: uint16(st.Mode & 0o7777), UID: st.Uid, GID: st.Gid,
		Seconds: seconds, Nanos: int32(nanos),
	}
	switch e.Type {
	case File:
		e.Size = st.Size
		err = describeFile(ctx, dir, name, from, &e)
		return e, err
	case Symlink:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(int(dir), name, target)
		if err != nil {
			return e, beneath.Failure("readlink", name, err)
		}
		e.Link = string(target[:n])
	case Char, Block:
		e.Size = int64(st.Rdev)
	}
	e.Xattrs, err = ReadXattrs(dir, name)
	return e, err
}

func describeFile(ctx context.Context, dir beneath.Dir, name string, from Source, e *Entry) error {
	f, err := dir.File(name)
	if err != nil {
		return err
	}
	defer f.Close()
	if from == Disk {
		f.BypassCache()
	}
	if from != nowhere {
		if e.Sum, err = sumFile(ctx, f, e.Size); err != nil {
			return beneath.Failure("read", name, err)
		}
	}
	if !hasNoXattrs(int(f)) {
		e.Xattrs, err = ReadXattrs(dir, name)
	}
	return err
}

// readBuffer is large, since Disk does not read ahead. Go aligns it to a page.
type readBuffer [512 << 10]byte

const longRead = 2 << 20

var readBuffers = sync.Pool{New: func() any { return new(readBuffer) }}

func sumFile(ctx context.Context, f beneath.File, size int64) (sum Sum, err error) {
	s, pooled := scratches.Get().(*scratch), readBuffers.Get().(*readBuffer)
	defer scratches.Put(s)
	defer readBuffers.Put(pooled)
	buffer := pooled[:]
	// A larger read keeps several requests in the disk's queue.
	if size > 16*longRead {
		buffer = make([]byte, longRead)
	}
	s.hasher.Reset()
	for size > 0 {
		const page = 4096
		n, err := f.Read(buffer[:min(int64(len(buffer)), (size+page-1)/page*page)])
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return sum, err
		}
		_, _ = s.hasher.Write(buffer[:n])
		size -= int64(n)
	}
	s.hasher.Sum(sum[:0])
	return sum, nil
}

// hasNoXattrs reports whether a file has no attributes. Most have none, and asking by descriptor is much
// faster than by path.
func hasNoXattrs(fd int) bool {
	n, err := unix.Flistxattr(fd, nil)
	return err == nil && n == 0
}

// ReadXattrs reads the extended attributes of an entry of a directory.
func ReadXattrs(dir beneath.Dir, name string) ([]Xattr, error) {
	if name == "." && hasNoXattrs(int(dir)) {
		return nil, nil
	}
	return readXattrs(dir.Path(name), name)
}

// XattrsOf is ReadXattrs for a path. It does not follow a link at the end.
func XattrsOf(path string) ([]Xattr, error) { return readXattrs(path, path) }

func readXattrs(path, name string) ([]Xattr, error) {
	names, err := readSized(func(p []byte) (int, error) { return unix.Llistxattr(path, p) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	if err != nil {
		return nil, beneath.Failure("list the attributes of", name, err)
	}
	var xattrs []Xattr
	for attr := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == 0 }) {
		value, err := readSized(func(p []byte) (int, error) { return unix.Lgetxattr(path, attr, p) })
		if err != nil {
			return nil, beneath.Failure("read the attributes of", name, err)
		}
		xattrs = append(xattrs, Xattr{attr, value})
	}
	slices.SortFunc(xattrs, func(a, b Xattr) int { return strings.Compare(a.Name, b.Name) })
	return xattrs, nil
}

// readSized makes an xattr call twice: first for the size, and then for the data.
func readSized(call func([]byte) (int, error)) (string, error) {
	n, err := call(nil)
	if err != nil || n == 0 {
		return "", err
	}
	p := make([]byte, n)
	if n, err = call(p); err != nil {
		return "", err
	}
	return string(p[:n]), nil
}

// Own returns the found attributes, without those that the system adds by itself: an SELinux label, and
// btrfs's inherited compression property. It keeps those too if they are in wanted.
func Own(found, wanted []Xattr) []Xattr {
	return slices.DeleteFunc(slices.Clone(found), func(x Xattr) bool {
		return (x.Name == "security.selinux" || x.Name == "btrfs.compression") &&
			!slices.ContainsFunc(wanted, func(w Xattr) bool { return w.Name == x.Name })
	})
}
