package persist

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// swapPlan lists the directories that change places in a reset. Each is known by the inode of
// the one that was built, so how far the swap has come shows on the disk.
type swapPlan struct {
	Format int `json:"format"`
	// Kept are shared directories that stay in use. What was built for each only stands in for it.
	Kept []swapped `json:"kept"`
	// Tops are the directories that make up a node's state.
	Tops []swapped      `json:"tops"`
	Rest record.Unknown `json:",embed"`
}

type swapped struct {
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
}

const swapName = "swap.json"

// afterExchange lets a test cut the work short.
var afterExchange = func() {}

func (d Dir) planSwap(fresh Dir, kept []string) error {
	plan := swapPlan{Format: record.Format}
	for _, name := range kept {
		plan.Kept = append(plan.Kept, swapped{Path: filepath.Join("state", name)})
	}
	for _, name := range []string{"state", originsName, asideDir, homes} {
		if err := errors.Join(os.MkdirAll(string(d.sub(name)), 0o700), os.MkdirAll(string(fresh.sub(name)), 0o700)); err != nil {
			return err
		}
		plan.Tops = append(plan.Tops, swapped{Path: name})
	}
	for _, list := range [][]swapped{plan.Kept, plan.Tops} {
		for i := range list {
			var err error
			if list[i].Inode, err = fresh.inodeAt(list[i].Path); err != nil {
				return err
			}
		}
	}
	return record.Save(string(fresh.sub(swapName)), plan)
}

// swap puts one state in use, from wherever an earlier call has stopped.
func (d Dir) swap(toFresh bool) error {
	other := d.sub(resetTrial)
	plan, err := record.Load[swapPlan](string(other.sub(swapName)))
	if err != nil {
		return err
	}
	// Forwards, the kept directories cross into the fresh state, and then the tops cross, which
	// brings the kept ones back in use. A step is due while what was built is still on its first side.
	from, steps := other, slices.Concat(plan.Kept, plan.Tops)
	if !toFresh {
		from = d
		slices.Reverse(steps)
	} else if inode, err := d.inodeAt(plan.Tops[0].Path); err != nil {
		return err
	} else if inode == plan.Tops[0].Inode {
		steps = plan.Tops // the stand-ins are in the old state, which is the other one by now
	}
	for _, step := range steps {
		inode, err := from.inodeAt(step.Path)
		if err == nil && inode == step.Inode {
			err = exchangeDirs(d, other, step.Path)
			afterExchange()
		}
		// The fresh system may have deleted a kept directory, or put a link on the way to it.
		if slices.Contains(plan.Kept, step) && isUnreachable(err) {
			continue
		}
		if err != nil {
			return err
		}
	}
	return d.Sync()
}

// in calls do with the parent and the last name of a path. It follows no link, since a home's owner could put one there.
func (d Dir) in(path string, do func(parent beneath.Dir, name string) error) error {
	top, err := beneath.Open(string(d))
	if err != nil {
		return err
	}
	defer top.Close()
	return top.In(path, do)
}

// isUnreachable reports whether in has failed since the path is missing, or has a link or a file on its way.
func isUnreachable(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR)
}

func (d Dir) inodeAt(path string) (inode uint64, err error) {
	err = d.in(path, func(parent beneath.Dir, name string) error {
		st, err := parent.Stat(name)
		inode = st.Ino
		return err
	})
	return inode, err
}

func exchangeDirs(a, b Dir, path string) error {
	return a.in(path, func(parentA beneath.Dir, name string) error {
		return b.in(path, func(parentB beneath.Dir, _ string) error {
			return beneath.Failure("exchange", path, unix.Renameat2(int(parentA), name, int(parentB), name, unix.RENAME_EXCHANGE))
		})
	})
}
