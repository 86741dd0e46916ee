package rescue

import (
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

// Restore applies the rescue copy, or else its spare, to etc, which is a fresh copy of imageEtc.
// If neither can be used, the node still boots on the image's /etc, but refuses every image.
func (c Copy) Restore(etc, imageEtc string) error {
	for _, name := range c.files {
		saved, err := record.Load[contents](name)
		if err == nil {
			err = merge.ApplyChanges(etc, saved.Etc)
		}
		if c.mustStop(err) {
			return err
		} else if err != nil {
			logrus.Warnf("the node's changes to /etc cannot be restored from %s: %v", filepath.Base(name), err)
			continue
		}
		if err := accounts.On(c.data).RestoreSaved(etc, imageEtc, saved.Accounts); c.mustStop(err) {
			return err
		} else if err != nil {
			logrus.Warnf("the node's accounts cannot be merged with the image's: %v", err)
		}
		for _, key := range saved.Keys {
			if err := restoreKeyFile(c.data.Path(persist.SharedDirs), key); c.mustStop(err) {
				return err
			} else if err != nil {
				logrus.Warnf("the SSH keys of /%s cannot be restored: %v", key.Home, err)
			}
		}
		if saved.Partial {
			break
		}
		return nil
	}
	return lockTrust(etc)
}

// mustStop reports whether an error has to stop Restore, because the next rescue copy would be saved from
// an incomplete /etc. An /etc in memory is no such risk: it lasts for one boot, and the node must boot.
func (c Copy) mustStop(err error) bool { return fault.IsIO(err) && live.Mounted(string(c.data)) }
