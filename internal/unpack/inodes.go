package unpack

import (
	"strings"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// layerEntries collects the inodes of one layer. It allocates them and their paths in blocks, since the
// allocator's rounding would waste a sixth of their size.
type layerEntries struct {
	list  []*inode
	spare []inode
	paths strings.Builder
}

func (l *layerEntries) add(e fileindex.Entry, layer int) *inode {
	// Blocks grow with the layer, so that a small one wastes little.
	block := min(len(l.list)+8, 862)
	if len(l.spare) == 0 {
		l.spare = make([]inode, block)
	}
	if l.paths.Cap()-l.paths.Len() < len(e.Path) {
		l.paths.Reset()
		l.paths.Grow(max(64*block, len(e.Path)))
	}
	l.paths.WriteString(e.Path)
	e.Path = l.paths.String()[l.paths.Len()-len(e.Path):]
	n := &l.spare[0]
	*n = inode{Entry: e, layer: int16(layer), ordinal: int32(len(l.list))}
	l.list, l.spare = append(l.list, n), l.spare[1:]
	return n
}
