// Package accounts keeps the ids of a node's users and groups the same from one image to the next.
package accounts

import (
	"errors"
	"fmt"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/ids"
)

// Node is a node's users and groups. In its methods, id is the deployment whose /etc is in use.
type Node struct{ data persist.Dir }

// On returns the accounts on a data partition.
func On(data persist.Dir) Node { return Node{data} }

// ErrIDsClash means that a deployment has to be staged again.
var ErrIDsClash = errors.New("since the image was staged, the node has made an account with the id or the name of one in the image")

// CheckSize fails if the account files are too large to be merged. That is the node's fault, not an image's.
func (n Node) CheckSize(id int) error {
	err := ids.CheckEtc(os.DirFS(n.data.Etc(id)))
	if errors.Is(err, ids.ErrTooLarge) {
		return fault.Failed.Errorf(reason.Limit, "this node's %w: remove accounts from it, and run osupgrade upgrade again", err)
	}
	return err
}

// MapIDs plans which ids of the tree at next must change to match the node's.
// trees has the tree of the deployment in use, if that can be read.
func (n Node) MapIDs(id int, next string, trees ...string) (ids.Map, error) {
	a, err := n.read(id, trees...)
	if err != nil {
		return ids.Map{}, err
	}
	image, err := ids.Read(next)
	return a.plan(image, a.ledger.Table.With(a.present)), err
}

// CheckIDs fails with ErrIDsClash if the node has gained an account whose id or name
// belongs to another account in the tree at root.
func (n Node) CheckIDs(id int, root string) error {
	_, err := n.MatchIDs(id, root)
	return err
}

// MatchIDs is like CheckIDs. It also reports whether the ids agree only because the node is known to have renamed an account.
func (n Node) MatchIDs(id int, root string) (byRenaming bool, err error) {
	a, err := n.read(id)
	if err != nil {
		return false, err
	}
	image, err := ids.Read(root)
	if err != nil {
		return false, err
	}
	if clashes := a.plan(image, a.present); !clashes.Empty() {
		return false, fmt.Errorf("%w (%s): run the same upgrade again", ErrIDsClash, clashes)
	}
	return !ids.Plan(image, a.present, a.present).Empty(), nil
}

// known is all that the node knows of its accounts.
type known struct {
	ledger ledger
	// present has the accounts that exist now, and renamed the images' names for those that the node has renamed.
	present, renamed ids.Table
}

// read takes the present accounts from the deployment's /etc, and from any trees that are given.
func (n Node) read(id int, trees ...string) (a known, err error) {
	if err := n.CheckSize(id); err != nil {
		return a, err
	}
	if a.ledger, err = n.loadLedger(); err != nil {
		return a, err
	}
	for _, root := range trees {
		// A deployment whose files are too large is installed already, and the node must be able to upgrade from it.
		tree, err := ids.Read(root)
		if err != nil && !errors.Is(err, ids.ErrTooLarge) {
			return a, err
		}
		a.present = a.present.With(tree)
	}
	own, ownErr := ids.ReadDir(n.data.Etc(id))
	shipped, shippedErr := ids.ReadDir(n.data.Deployment(id).Path(persist.ImageEtc))
	a.present, a.renamed = a.present.With(own), ids.Renamed(shipped, own).Or(a.ledger.Renamed).Without(own)
	return a, errors.Join(fault.OnlyIO(ownErr), fault.OnlyIO(shippedErr))
}

// plan gives the id of a renamed account to the name that images have for it.
func (a known) plan(image, ever ids.Table) ids.Map {
	renamed := a.renamed.Without(a.present)
	return ids.Plan(image, renamed.Or(a.present), renamed.Or(ever))
}
