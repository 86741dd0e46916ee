package unpack

import (
	"maps"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// stagedDirs are subdirectories of the staging directory. Each holds, under their final
// names, the regular files of one directory of the image. The kernel serializes renames,
// and this way one rename places all of those files. A staged directory holds only regular
// files, so no path through it meets a link.
type stagedDirs struct {
	parent beneath.Dir

	mu     sync.Mutex
	byPath map[string]uint32
}

// numberFor gives the number of the staged directory for a file, or 0 if it cannot have
// one.
func (c *stagedDirs) numberFor(path string) uint32 {
	dir, _ := split(path)
	// These exist already, and cannot be replaced.
	if dir == "." || subpath.Within(dir, lostAndFound) {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	number, made := c.byPath[dir]
	if !made {
		number = uint32(len(c.byPath) + 1)
		if unix.Mkdirat(int(c.parent), stagedDirName(number), 0o700) != nil {
			return 0
		}
		c.byPath[dir] = number
	}
	return number
}

func stagedDirName(number uint32) string { return "dir-" + strconv.FormatUint(uint64(number), 10) }

func nameInStagedDir(number uint32, path string) string {
	_, name := split(path)
	return stagedDirName(number) + "/" + name
}

// removeUnused deletes the staged directories that an upper layer removed from the image.
func (c *stagedDirs) removeUnused(dirs []*inode) error {
	unused := maps.Clone(c.byPath)
	for _, d := range dirs {
		delete(unused, d.Path)
	}
	for _, number := range unused {
		if err := c.parent.RemoveAll(stagedDirName(number)); err != nil {
			return err
		}
	}
	return nil
}

// moveIntoPlace renames dir's staged directory, if it has one, to its final name.
func (c *stagedDirs) moveIntoPlace(dir *inode, to beneath.Dir, name string) (had bool, err error) {
	number, had := c.byPath[dir.Path]
	if had {
		err = unix.Renameat(int(c.parent), stagedDirName(number), int(to), name)
	}
	return had, err
}
