package accounts

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/ids"
)

// vendorDir holds the passwd and group of an image that keeps its accounts out of /etc.
const vendorDir = "usr/lib"

// ledger lists every account that the node has ever had, since files outlive their owners' accounts.
type ledger struct {
	Format int       `json:"format"`
	Table  ids.Table `json:"accounts"`
	// Renamed has the images' names for the accounts that the node has renamed.
	Renamed ids.Table `json:"renamed"`
	// VendorGroups has the groups that images have had in /usr/lib/group.
	VendorGroups ids.Numbers    `json:"vendorGroups"`
	Rest         record.Unknown `json:",embed"`
}

func (n Node) loadLedger() (ledger, error) {
	l, err := record.Load[ledger](n.data.Path(persist.Ledger))
	if errors.Is(err, record.ErrDamaged) {
		logrus.Warnf("the ids of accounts that this node no longer has are lost: %v", err)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return l, err
	}
	return ledger{}, nil
}

// RememberIDs adds to the ledger the accounts of the trees, and then those of the deployment's /etc.
func (n Node) RememberIDs(id int, trees ...string) error {
	old, err := n.loadLedger()
	if err != nil {
		return err
	}
	l := old
	for _, root := range trees {
		a, err := n.read(id, root)
		if err != nil {
			return err
		}
		vendor, err := ids.ReadDir(filepath.Join(root, vendorDir))
		if fault.IsIO(err) {
			return err
		}
		l.Table, l.VendorGroups = l.Table.With(a.present), ids.Table{Groups: l.VendorGroups}.With(vendor).Groups
	}
	a, err := n.read(id)
	if err != nil {
		return err
	}
	l.Format, l.Table, l.Renamed = record.Format, l.Table.With(a.present), a.renamed
	if record.Same(l, old) {
		return nil
	}
	return record.Save(n.data.Path(persist.Ledger), l)
}
