package accounts

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/persist/ids"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

// RepairMerged repairs the account files in etc, which is the merge of oldEtc with imageEtc. Afterwards no
// account of the image has the id of one of the node's, and each group is either complete or gone.
func (n Node) RepairMerged(etc, imageEtc, oldEtc string) error {
	before, err := ids.ReadDir(oldEtc)
	if err == nil {
		err = n.repair(before, etc, imageEtc)
	}
	// A node with such files cannot upgrade, but it has to boot.
	if errors.Is(err, ids.ErrTooLarge) {
		logrus.Warnf("the accounts are not checked for shared ids: %v", err)
		return nil
	}
	return err
}

// RestoreSaved merges saved account files with the image's, writes the result to etc, and
// repairs it. If saved is empty, it repairs the files that etc has.
func (n Node) RestoreSaved(etc, imageEtc string, saved []byte) error {
	before, err := ids.ReadDir(etc)
	if err != nil {
		return err
	}
	if len(saved) > 0 {
		files, err := merge.EditAccounts(etc)
		if err != nil {
			return err
		}
		if err := files.MergeSaved(saved, imageEtc); err != nil {
			return err
		}
		if err := files.Save(); err != nil {
			return err
		}
	}
	return n.repair(before, etc, imageEtc)
}

// repair takes the accounts that the node had before the merge.
func (n Node) repair(before ids.Table, etc, imageEtc string) error {
	vendorAt := filepath.Join(filepath.Dir(imageEtc), vendorDir)
	merged, mergedErr := ids.ReadDir(etc)
	shipped, shippedErr := ids.ReadDir(imageEtc)
	vendor, vendorErr := ids.ReadDir(vendorAt)
	l, ledgerErr := n.loadLedger()
	// A ledger in the format of a later release must not stop the fallback from that release.
	if err := errors.Join(mergedErr, shippedErr, fault.OnlyIO(vendorErr), fault.OnlyIO(ledgerErr)); err != nil {
		return err
	}
	files, filesErr := merge.EditAccounts(etc)
	imageFiles, imageErr := merge.EditAccounts(imageEtc)
	vendorFiles, vendorFilesErr := merge.EditAccounts(vendorAt)
	if err := errors.Join(filesErr, imageErr, vendorFilesErr); err != nil {
		return err
	}
	moves := ids.Separate(shipped.Or(vendor), before, merged.Or(vendor), l.Table)
	if names := slices.Concat(slices.Sorted(maps.Keys(moves.Users)), slices.Sorted(maps.Keys(moves.Groups))); len(names) > 0 {
		logrus.Warnf("these users and groups of the image get other ids, since this node uses theirs for other accounts: %s; "+
			"run osupgrade upgrade --reinstall to give the image's files the new ids too", text.Line(text.Some(names)))
		files.Renumber(moves, before.Users, vendorFiles)
	}
	// If imageEtc is a copy, it has no /usr/lib beside it, and nothing shows which groups are gone.
	if vendorErr == nil {
		if removed := files.CompleteGroups(l.VendorGroups, imageFiles, vendorFiles); len(removed) > 0 {
			logrus.Warnf("these lines of /etc/gshadow have no group, and are now only in /etc/gshadow-: %s", text.Line(text.Some(removed)))
		}
	}
	return files.Save()
}
