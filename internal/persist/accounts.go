package persist

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/ids"
)

// ledger has every account that the node has had, since files outlive accounts.
type ledger struct {
	Format int            `json:"format"`
	Table  ids.Table      `json:"accounts"`
	Rest   record.Unknown `json:",embed"`
}

func (d Dir) ledgerFile() string { return filepath.Join(string(d), "ids.json") }

func (d Dir) loadLedger() (ledger, error) {
	l, err := record.Load[ledger](d.ledgerFile())
	if errors.Is(err, record.ErrDamaged) {
		logrus.Warnf("the ids of accounts that this node no longer has are lost: %v", err)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return l, err
	}
	return ledger{}, nil
}

// accounts reads those of a deployment's /etc, and of its root if that is given.
func (d Dir) accounts(id int, root string) (now ids.Table, err error) {
	if root != "" {
		if now, err = ids.Read(root); err != nil {
			return now, err
		}
	}
	own, err := ids.ReadEtc(d.Etc(id))
	return ids.Table{}.With(now).With(own), onlyIO(err)
}

// MapIDs plans the numbers for the image at next, on a node that runs deployment
// id. Its tree is at root, or "" if that cannot be read.
func (d Dir) MapIDs(id int, root, next string) (ids.Map, error) {
	l, err := d.loadLedger()
	if err != nil {
		return ids.Map{}, err
	}
	now, err := d.accounts(id, root)
	if err != nil {
		return ids.Map{}, err
	}
	image, err := ids.Read(next)
	return ids.Plan(image, now, l.Table.With(now)), err
}

// RememberIDs adds the accounts of the trees at roots, and then those of a deployment's /etc.
func (d Dir) RememberIDs(id int, roots ...string) error {
	old, err := d.loadLedger()
	if err != nil {
		return err
	}
	l := ledger{record.Format, old.Table, old.Rest}
	for _, root := range append(roots, "") {
		now, err := d.accounts(id, root)
		if err != nil {
			return err
		}
		l.Table = l.Table.With(now)
	}
	if record.Same(l, old) {
		return nil
	}
	return record.Save(d.ledgerFile(), l)
}

// ErrIDsClash means that a deployment has to be staged again.
var ErrIDsClash = errors.New("an account that the node has made since the staging has the id or the name of one in the image")

// CheckIDs fails if the /etc of deployment id has gained an account whose number
// means another in the tree at root.
func (d Dir) CheckIDs(id int, root string) error {
	now, err := d.accounts(id, "")
	if err != nil {
		return err
	}
	image, err := ids.Read(root)
	if clashes := ids.Plan(image, now, now); err == nil && !clashes.Empty() {
		return fmt.Errorf("%w (%s): run osupgrade upgrade again", ErrIDsClash, clashes)
	}
	return err
}
