package persist

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/persist/ids"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

// vendorDir holds the passwd and group of an image that keeps its accounts out of /etc.
const vendorDir = "usr/lib"

// mendAccounts completes a merge of the /etc at from with an image's, whose result is at etc. Afterwards
// no account of the image shares a number with one of the node's, and each group is whole or gone.
func (d Dir) mendAccounts(etc, image, from string) error {
	before, err := ids.ReadDir(from)
	if err == nil {
		err = d.mendAccountsAfter(before, etc, image)
	}
	// Such a node cannot upgrade, but it has to boot.
	if errors.Is(err, ids.ErrTooLarge) {
		logrus.Warnf("the accounts are not checked for shared ids: %v", err)
		return nil
	}
	return err
}

// restoreAccounts merges saved accounts with an image's, in the /etc at etc. With none saved it takes the files as they are.
func (d Dir) restoreAccounts(etc, image string, saved []byte) error {
	before, err := ids.ReadDir(etc)
	if err != nil {
		return err
	}
	if len(saved) > 0 {
		files, err := merge.EditAccounts(etc)
		if err != nil {
			return err
		}
		if err := files.MergeSaved(saved, image); err != nil {
			return err
		}
		if err := files.Save(); err != nil {
			return err
		}
	}
	return d.mendAccountsAfter(before, etc, image)
}

func (d Dir) mendAccountsAfter(before ids.Table, etc, image string) error {
	vendorAt := filepath.Join(filepath.Dir(image), vendorDir)
	merged, mergedErr := ids.ReadDir(etc)
	shipped, shippedErr := ids.ReadDir(image)
	vendor, vendorErr := ids.ReadDir(vendorAt)
	l, ledgerErr := d.loadLedger()
	// A later release's ledger must not stop the fallback from it.
	if err := errors.Join(mergedErr, shippedErr, onlyIO(vendorErr), onlyIO(ledgerErr)); err != nil {
		return err
	}
	files, filesErr := merge.EditAccounts(etc)
	imageFiles, imageErr := merge.EditAccounts(image)
	vendorFiles, vendorFilesErr := merge.EditAccounts(vendorAt)
	if err := errors.Join(filesErr, imageErr, vendorFilesErr); err != nil {
		return err
	}
	moves := ids.Separate(shipped.Or(vendor), before, merged.Or(vendor), l.Table)
	if names := slices.Concat(slices.Sorted(maps.Keys(moves.Users)), slices.Sorted(maps.Keys(moves.Groups))); len(names) > 0 {
		logrus.Warnf("these users and groups of the image get other ids, since this node has given theirs away: %s; "+
			"run osupgrade upgrade --reinstall to give the image's files those ids too", text.Line(text.Some(names)))
		files.Renumber(moves, before.Users, vendorFiles)
	}
	// A copy of an image's /etc comes without its /usr/lib, and so does not show which groups are gone.
	if vendorErr == nil {
		if removed := files.CompleteGroups(l.VendorGroups, imageFiles, vendorFiles); len(removed) > 0 {
			logrus.Warnf("these lines of /etc/gshadow have no group, and are now only in /etc/gshadow-: %s", text.Line(text.Some(removed)))
		}
	}
	return files.Save()
}
