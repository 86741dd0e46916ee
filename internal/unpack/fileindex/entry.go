// Package fileindex records what a tree holds, and checks a tree against that.
//
// An index is a directory. Its file "files.gz" lists every path of the tree,
// and "layers/ALGORITHM-HEX.gz" lists the entries of the layer with that diff
// id in their order, so that a later image can use the layer without its blob.
package fileindex

import (
	"archive/tar"
	"context"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/blake3"
)

// Type is the kind of an entry, as the letter that stands for it in a list.
type Type byte

// The types. Hardlink occurs in listings only: the index of a tree describes
// each name of a file in full.
const (
	File     Type = 'f'
	Dir      Type = 'd'
	Symlink  Type = 'l'
	Hardlink Type = 'h'
	Char     Type = 'c'
	Block    Type = 'b'
	Fifo     Type = 'p'
	Socket   Type = 's'
)

var typeNames = map[Type]string{
	File: "file", Dir: "directory", Symlink: "symbolic link", Hardlink: "hard link",
	Char: "character device", Block: "block device", Fifo: "named pipe", Socket: "socket",
}

func (t Type) String() string { return typeNames[t] }

// Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

// Entry describes one path.
type Entry struct {
	// Path is clean and relative; the root is ".".
	Path string
	// Link is the target of a symbolic link as given, or the clean path of a hard link's.
	Link string
	// Xattrs are sorted by name.
	Xattrs []Xattr
	Sum    Sum
	// Size is the length of a file, and the number of a device.
	Size     int64
	Seconds  int64
	Nanos    int32
	UID, GID uint32
	// Mode holds the permission, setuid, setgid and sticky bits.
	Mode uint16
	Type Type
	// Sparse says that runs of zeros are holes.
	Sparse bool
}

// IsSparse is true of a tar's member that leaves its holes out.
func IsSparse(h *tar.Header) bool {
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return h.Typeflag == tar.TypeGNUSparse
}

// Equal reports whether the two would have the same line in a list.
func (e *Entry) Equal(other *Entry) bool {
	return e.Path == other.Path && e.Link == other.Link && e.Sum == other.Sum && e.Size == other.Size &&
		e.Seconds == other.Seconds && e.Nanos == other.Nanos && e.UID == other.UID && e.GID == other.GID &&
		e.Mode == other.Mode && e.Type == other.Type && e.Sparse == other.Sparse && slices.Equal(e.Xattrs, other.Xattrs)
}

// Sum is the BLAKE3 hash of a file's content. Every byte is already hashed with SHA-256 for the diff id, and
// on a CPU without SHA instructions a second SHA-256 pass would cost more than decompressing.
type Sum [32]byte

// SumOf hashes content that is in memory.
func SumOf(p []byte) Sum { return blake3.Sum256(p) }

// PieceSize is the most that ReadSum hands over at once.
const PieceSize = 128 << 10

type scratch struct {
	hasher *blake3.Hasher
	piece  []byte
}

var scratches = sync.Pool{New: func() any { return &scratch{blake3.New(), make([]byte, PieceSize)} }}

// ReadSum hashes the next size bytes of r. If each is not nil it is given
// those very bytes, in order, so that what is copied is what was checked.
func ReadSum(ctx context.Context, r io.Reader, size int64, each func(piece []byte, offset int64) error) (sum Sum, err error) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	s.hasher.Reset()
	for offset := int64(0); offset < size; offset += PieceSize {
		if err := ctx.Err(); err != nil {
			return sum, err
		}
		piece := s.piece[:min(size-offset, PieceSize)]
		if _, err := io.ReadFull(r, piece); err != nil {
			return sum, err
		}
		_, _ = s.hasher.Write(piece)
		if each != nil {
			if err := each(piece, offset); err != nil {
				return sum, err
			}
		}
	}
	s.hasher.Sum(sum[:0])
	return sum, nil
}
