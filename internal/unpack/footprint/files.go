// Package footprint works out how much of a filesystem a tree of files takes,
// before the tree is written.
package footprint

import (
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// BlockSize is that of every filesystem that we make.
const BlockSize = 4096

// File is one name in a tree.
type File struct {
	Path string
	// Size is the length of a file, or of a link's target. Holes is how much
	// of that is never written.
	Size, Holes int64
	// Sum is zero if the content is not known.
	Sum fileindex.Sum
	// Xattrs is as XattrSize gives it.
	Xattrs int64
	Type   fileindex.Type
	// Hardlink is true of each name of a file but the first.
	Hardlink bool
}

// Files is a tree.
type Files []File

// Usage is an amount of a filesystem.
type Usage struct{ Bytes, Inodes int64 }

// Plus adds two amounts.
func (u Usage) Plus(v Usage) Usage { return Usage{u.Bytes + v.Bytes, u.Inodes + v.Inodes} }

// Within reports whether u fits into room.
func (u Usage) Within(room Usage) bool { return u.Bytes <= room.Bytes && u.Inodes <= room.Inodes }

func (u Usage) String() string { return fmt.Sprintf("%s and %d inodes", text.Bytes(u.Bytes), u.Inodes) }

// CopyOf returns the files as a plain copy of dir would create them: holes are filled, and each hard link
// becomes a separate file.
func (files Files) CopyOf(dir string) (copied Files) {
	for _, f := range files {
		if subpath.Within(f.Path, dir) {
			f.Holes, f.Hardlink = 0, false
			copied = append(copied, f)
		}
	}
	return copied
}

// Unshared gives the files as a copy that shares no content with another tree.
func (files Files) Unshared() Files {
	files = slices.Clone(files)
	for i := range files {
		files[i].Sum = fileindex.Sum{}
	}
	return files
}

// Labelled gives the files with an SELinux label each, of a usual length.
func (files Files) Labelled() Files {
	label := XattrSize([]fileindex.Xattr{{Name: "security.selinux", Value: "system_u:object_r:modules_object_t:s0\x00"}})
	files = slices.Clone(files)
	for i := range files {
		files[i].Xattrs += label
	}
	return files
}

func divideUp(n, by int64) int64 { return (n + by - 1) / by }

func roundUp(n, to int64) int64 { return divideUp(n, to) * to }
