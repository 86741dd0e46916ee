// Package aside keeps what the node wrote and something else has replaced: files that a merge
// or a restore displaced, a whole /etc, or the state of a reset that failed.
package aside

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

// Store is the place where things are set aside. Each has a name, which users type.
type Store struct{ data persist.Dir }

// On returns the store on a data partition.
func On(data persist.Dir) Store { return Store{data} }

func (a Store) path(name string) string { return a.data.Path(persist.SetAside, name) }

// Add sets a deployment's directory aside. Deployment 7 gets the name 7, or else 7-2, 7-3 and so on.
func (a Store) Add(id int) error {
	name := strconv.Itoa(id)
	for n := 2; ; n++ {
		if err := files.MoveDir(string(a.data.Deployment(id)), a.path(name)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		name = fmt.Sprintf("%d-%d", id, n)
	}
}

// deploymentOf returns the deployment whose directory has that name here, or zero for any other name.
func deploymentOf(name string) int {
	number, _, _ := strings.Cut(name, "-")
	id, _ := strconv.Atoi(number)
	return id
}

// PutBack gives a deployment the directory that Add has taken from it.
func (a Store) PutBack(id int) error {
	return files.MoveDir(a.path(strconv.Itoa(id)), string(a.data.Deployment(id)))
}

// FinishRestore undoes a restore that was killed halfway.
func (a Store) FinishRestore() error { return persist.AsidesOf(a.data).Recover() }

// Drop deletes what Find or FindEtc has found.
func (a Store) Drop(name string) error { return a.Discard(a.path(name)) }

// Discard deletes a directory on the data partition. It renames it first, so
// that a half-deleted directory is never mistaken for a whole one.
func (a Store) Discard(dir string) error {
	trash := a.data.Path(persist.Trash)
	if err := merge.RemoveAll(trash); err != nil {
		return err
	}
	// On a full partition there may be no room for the new name.
	if err := files.MoveDir(dir, trash); errors.Is(err, syscall.ENOSPC) {
		trash = dir
	} else if err != nil {
		return err
	}
	return merge.RemoveAll(trash)
}
