package unpack

import (
	"maps"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// crates are directories on the stage, each with the files that the layers
// list under one directory, by their own names. The kernel takes renames one at
// a time, and a crate needs one for all its files.
//
// Until it is delivered a crate holds only regular files, so no path through it
// meets a link.
type crates struct {
	stage beneath.Dir

	mu       sync.Mutex
	byFolder map[string]uint32
}

// numberFor gives the crate for a file's path, or 0 if it cannot have one.
func (c *crates) numberFor(path string) uint32 {
	folder, _ := split(path)
	// These exist already, and cannot be replaced.
	if folder == "." || fileindex.Under(folder, lostAndFound) {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	number, made := c.byFolder[folder]
	if !made {
		number = uint32(len(c.byFolder) + 1)
		if unix.Mkdirat(int(c.stage), crateName(number), 0o700) != nil {
			return 0
		}
		c.byFolder[folder] = number
	}
	return number
}

func crateName(number uint32) string { return "crate-" + strconv.FormatUint(uint64(number), 10) }

func nameInCrate(number uint32, path string) string {
	_, name := split(path)
	return crateName(number) + "/" + name
}

// removeUnused frees the room of the crates whose folders an upper layer removed.
func (c *crates) removeUnused(folders []folder) error {
	unused := maps.Clone(c.byFolder)
	for _, f := range folders {
		delete(unused, f.Path)
	}
	for _, number := range unused {
		if err := c.stage.RemoveAll(crateName(number)); err != nil {
			return err
		}
	}
	return nil
}

// deliver makes a folder out of its crate, if it has one.
func (c *crates) deliver(folder *inode, parent beneath.Dir, name string) (had bool, err error) {
	number, had := c.byFolder[folder.Path]
	if had {
		err = unix.Renameat(int(c.stage), crateName(number), int(parent), name)
	}
	return had, err
}
