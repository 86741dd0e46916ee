package unpack

import (
	"archive/tar"
	"math"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

var typeOfFlag = map[byte]fileindex.Type{
	tar.TypeReg: fileindex.File, tar.TypeCont: fileindex.File, tar.TypeGNUSparse: fileindex.File,
	tar.TypeDir: fileindex.Dir, tar.TypeSymlink: fileindex.Symlink, tar.TypeLink: fileindex.Hardlink,
	tar.TypeChar: fileindex.Char, tar.TypeBlock: fileindex.Block, tar.TypeFifo: fileindex.Fifo,
}

// describesArchive reports whether a header describes the archive itself, and not a file.
func describesArchive(h *tar.Header) bool {
	const gnuVolumeLabel = 'V'
	return h.Typeflag == tar.TypeXGlobalHeader || h.Typeflag == gnuVolumeLabel
}

// entryOf validates a header and converts it. It clones the strings, since they may be slices of a far larger
// extended header. The path is the exception: layerEntries copies that.
func entryOf(h *tar.Header) (fileindex.Entry, error) {
	e := fileindex.Entry{
		Path: fileindex.Clean(h.Name), Type: typeOfFlag[h.Typeflag],
		Mode: uint16(h.Mode & 0o7777), UID: uint32(h.Uid), GID: uint32(h.Gid),
		Seconds: h.ModTime.Unix(), Nanos: int32(h.ModTime.Nanosecond()),
	}
	if err := checkPath(e.Path); err != nil {
		return e, err
	}
	// To chown, the highest id means "do not change".
	if min(h.Uid, h.Gid) < 0 || int64(max(h.Uid, h.Gid)) >= math.MaxUint32 {
		return e, badEntry(e.Path, "has the impossible owner %d:%d", h.Uid, h.Gid)
	}
	if err := readTyped(h, &e); err != nil {
		return e, err
	}
	err := readXattrs(h, &e)
	return e, err
}

func readTyped(h *tar.Header, e *fileindex.Entry) error {
	switch e.Type {
	case fileindex.File:
		e.Size, e.Sparse = h.Size, fileindex.IsSparse(h)
	case fileindex.Hardlink:
		e.Link = strings.Clone(fileindex.Clean(h.Linkname))
		return checkPath(e.Link)
	case fileindex.Symlink:
		if h.Linkname == "" {
			return badEntry(e.Path, "is a symbolic link with an empty target")
		}
		if len(h.Linkname) > maxPath {
			return pastLimit("the path length of the target of %s is over %d bytes", quote(e.Path), maxPath)
		}
		e.Link, e.Mode = strings.Clone(h.Linkname), 0o777
	case fileindex.Char, fileindex.Block:
		if uint64(h.Devmajor) >= 1<<12 || uint64(h.Devminor) >= 1<<20 {
			return badEntry(e.Path, "has the impossible device number %d:%d", h.Devmajor, h.Devminor)
		}
		e.Size = int64(unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor)))
	case fileindex.Dir, fileindex.Fifo:
	default:
		return badEntry(e.Path, "has the unknown type %q", h.Typeflag)
	}
	return nil
}

func readXattrs(h *tar.Header, e *fileindex.Entry) error {
	total := 0
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, "SCHILY.xattr.")
		if !ok {
			if name, value, ok = aclXattr(h, key); !ok {
				continue
			}
		}
		total += len(name) + len(value)
		if len(name) > maxName || len(value) > maxXattrValue || total > maxXattrs {
			return pastLimit("the xattr size of %s is over %d bytes for a name, %s for a value or %s for all",
				quote(e.Path), maxName, text.Bytes(maxXattrValue), text.Bytes(maxXattrs))
		}
		e.Xattrs = append(e.Xattrs, fileindex.Xattr{Name: strings.Clone(name), Value: strings.Clone(value)})
	}
	slices.SortFunc(e.Xattrs, func(a, b fileindex.Xattr) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// isMarker is true of whiteouts, and of the bookkeeping that aufs kept in
// directories with such names.
func isMarker(p string) bool {
	return strings.HasPrefix(p, whiteoutPrefix) || strings.Contains(p, "/"+whiteoutPrefix)
}

// split is path.Split for a clean path, with "." for no parent.
func split(p string) (dir, name string) {
	if dir, name = path.Split(p); dir == "" {
		return ".", name
	}
	return dir[:len(dir)-1], name
}

// join undoes split.
func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}
