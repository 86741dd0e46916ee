package persist

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/ids"
)

// ledger has every account that the node has had, since files outlive accounts.
type ledger struct {
	Format int       `json:"format"`
	Table  ids.Table `json:"accounts"`
	// Renamed has the images' names for the accounts that the node has renamed.
	Renamed ids.Table `json:"renamed"`
	// VendorGroups has the groups that images have had in /usr/lib/group.
	VendorGroups ids.Numbers    `json:"vendorGroups"`
	Rest         record.Unknown `json:",embed"`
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

// CheckAccounts fails if the account files of a deployment's /etc are too large to be merged.
// That is the node's fault, and no image's.
func (d Dir) CheckAccounts(id int) error {
	err := ids.CheckEtc(os.DirFS(d.Etc(id)))
	if errors.Is(err, ids.ErrTooLarge) {
		return fault.Failed.Errorf(reason.Limit, "this node's %w: remove accounts from it, and run osupgrade upgrade again", err)
	}
	return err
}

// nodeAccounts is what a node has of accounts, beside its ledger.
type nodeAccounts struct {
	ledger
	// now has those of a deployment's /etc, and of its tree.
	now ids.Table
}

// accounts reads those of a deployment's /etc, and of its tree at root unless that is "".
func (d Dir) accounts(id int, root string) (a nodeAccounts, err error) {
	if err := d.CheckAccounts(id); err != nil {
		return a, err
	}
	if a.ledger, err = d.loadLedger(); err != nil {
		return a, err
	}
	var tree ids.Table
	if root != "" {
		// A deployment past the limit is there already, and must not keep the node from leaving it.
		if tree, err = ids.Read(root); err != nil && !errors.Is(err, ids.ErrTooLarge) {
			return a, err
		}
	}
	own, ownErr := ids.ReadDir(d.Etc(id))
	base, baseErr := ids.ReadDir(d.Base(id))
	a.now, a.Renamed = ids.Table{}.With(tree).With(own), ids.Renamed(base, own).Or(a.Renamed).Without(own)
	return a, errors.Join(onlyIO(ownErr), onlyIO(baseErr))
}

// plan keeps a renamed account's number for the name that images know it by.
func (a nodeAccounts) plan(image, ever ids.Table) ids.Map {
	renamed := a.Renamed.Without(a.now)
	return ids.Plan(image, renamed.Or(a.now), renamed.Or(ever))
}

// MapIDs plans the numbers for the image at next, on a node that runs deployment
// id. Its tree is at root, or "" if that cannot be read.
func (d Dir) MapIDs(id int, root, next string) (ids.Map, error) {
	a, err := d.accounts(id, root)
	if err != nil {
		return ids.Map{}, err
	}
	image, err := ids.Read(next)
	return a.plan(image, a.Table.With(a.now)), err
}

// RememberIDs adds the accounts of the trees at roots, and then those of a deployment's /etc.
func (d Dir) RememberIDs(id int, roots ...string) error {
	old, err := d.loadLedger()
	if err != nil {
		return err
	}
	l := old
	l.Format = record.Format
	for _, root := range append(roots, "") {
		a, err := d.accounts(id, root)
		if err != nil {
			return err
		}
		l.Table, l.Renamed = l.Table.With(a.now), a.Renamed
		if root == "" {
			continue
		}
		vendor, err := ids.ReadDir(filepath.Join(root, vendorDir))
		if onlyIO(err) != nil {
			return err
		}
		l.VendorGroups = ids.Table{Groups: l.VendorGroups}.With(vendor).Groups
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
	_, err := d.MatchIDs(id, root)
	return err
}

// MatchIDs is CheckIDs that also reports whether the numbers agree only because an account is known to be renamed.
func (d Dir) MatchIDs(id int, root string) (byRenaming bool, err error) {
	a, err := d.accounts(id, "")
	if err != nil {
		return false, err
	}
	image, err := ids.Read(root)
	if err != nil {
		return false, err
	}
	if clashes := a.plan(image, a.now); !clashes.Empty() {
		return false, fmt.Errorf("%w (%s): run the same upgrade again", ErrIDsClash, clashes)
	}
	return !ids.Plan(image, a.now, a.now).Empty(), nil
}
