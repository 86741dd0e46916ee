package reset

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// swapPlan lists the directories that a reset exchanges. It has the inode of each
// fresh one, so the disk itself shows how far the swap has come.
type swapPlan struct {
	Format int `json:"format"`
	// Kept are directories that stay in use. The fresh state has a placeholder for each.
	Kept []swapped `json:"kept"`
	// Tops are the directories that make up a node's state.
	Tops []swapped      `json:"tops"`
	Rest record.Unknown `json:",embed"`
}

type swapped struct {
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
}

type direction int

const (
	toFresh direction = iota
	toOld
)

// afterExchange lets a test interrupt the swap.
var afterExchange = func() {}

func planSwap(fresh, old persist.Dir, kept []string) error {
	plan := swapPlan{Format: record.Format}
	for _, name := range kept {
		plan.Kept = append(plan.Kept, swapped{Path: filepath.Join(string(persist.SharedDirs), name)})
	}
	for _, top := range []persist.Entry{persist.SharedDirs, persist.SharedOrigins, persist.SetAside, persist.Deployments} {
		if err := errors.Join(os.MkdirAll(old.Path(top), 0o700), os.MkdirAll(fresh.Path(top), 0o700)); err != nil {
			return err
		}
		plan.Tops = append(plan.Tops, swapped{Path: string(top)})
	}
	for _, list := range [][]swapped{plan.Kept, plan.Tops} {
		for i := range list {
			var err error
			if list[i].Inode, err = inodeAt(fresh, list[i].Path); err != nil {
				return err
			}
		}
	}
	return record.Save(fresh.Path(persist.SwapPlan), plan)
}

// swap puts one of the states in use. It continues from wherever an earlier call has stopped.
//
// Going to the fresh state, it first moves the kept directories into that, and then exchanges the
// tops, which puts the kept directories back in use. Going back, it does the same in reverse.
// A step is still to be done if its fresh inode is on the side that it has to leave.
func (s States) swap(to direction) error {
	plan, err := record.Load[swapPlan](s.other.Path(persist.SwapPlan))
	if err != nil {
		return err
	}
	from, steps := s.other, slices.Concat(plan.Kept, plan.Tops)
	if to == toOld {
		from = s.inUse
		slices.Reverse(steps)
	} else if inode, err := inodeAt(s.inUse, plan.Tops[0].Path); err != nil {
		return err
	} else if inode == plan.Tops[0].Inode {
		steps = plan.Tops // the placeholders are on the other side again, now as part of the old state
	}
	for _, step := range steps {
		inode, err := inodeAt(from, step.Path)
		if err == nil && inode == step.Inode {
			err = exchangeDirs(s.inUse, s.other, step.Path)
			afterExchange()
		}
		// The fresh system may have deleted a kept directory, or replaced one of its parents with a link.
		if slices.Contains(plan.Kept, step) && files.IsUnreachable(err) {
			continue
		}
		if err != nil {
			return err
		}
	}
	return s.inUse.Sync()
}

func inodeAt(top persist.Dir, path string) (inode uint64, err error) {
	err = files.Below(string(top), path, func(parent beneath.Dir, name string) error {
		st, err := parent.Stat(name)
		inode = st.Ino
		return err
	})
	return inode, err
}

func exchangeDirs(a, b persist.Dir, path string) error {
	return files.Below(string(a), path, func(parentA beneath.Dir, name string) error {
		return files.Below(string(b), path, func(parentB beneath.Dir, _ string) error {
			return beneath.Failure("exchange", path, unix.Renameat2(int(parentA), name, int(parentB), name, unix.RENAME_EXCHANGE))
		})
	})
}
