package persist

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

const (
	maxRescueEtc      = 2 << 20
	maxRescueAccounts = 2 << 20
	spareSuffix       = ".spare"
)

// rescueCopy is what keeps a node reachable when its data partition is lost: the
// node's changes to /etc, and who may log in. It lives on the boot partition.
type rescueCopy struct {
	Format int    `json:"format"`
	Etc    []byte `json:"etc"`
	// Accounts lets the account files be merged with another image than the one that they were saved on.
	Accounts []byte    `json:"accounts,omitempty"`
	Keys     []keyFile `json:"keys,omitempty"`
	// Partial is set if settings that are not in here may ask for signatures.
	Partial bool `json:"partial,omitzero"`
}

// trustSettings are the paths that can ask for signatures.
var trustSettings = []string{"/etc/osupgrade/config.yaml", "/etc/osupgrade/config.d", "/etc/containers/policy.json"}

// makeRescueCopy also lists the changed files of /etc, and the key files, that do not fit.
func (d Dir) makeRescueCopy(id int) (saved rescueCopy, leftOut []string, err error) {
	saved.Format = record.Format
	if saved.Etc, leftOut, err = merge.SaveChanges(d.Base(id), d.Etc(id), maxRescueEtc); err != nil {
		return saved, nil, err
	}
	saved.Partial = slices.ContainsFunc(leftOut, func(name string) bool {
		return slices.ContainsFunc(trustSettings, func(settings string) bool { return fileindex.Under(name, settings) })
	})
	if saved.Accounts, err = d.EtcOf(id).SaveAccounts(maxRescueAccounts); err != nil && !errors.Is(err, merge.ErrTooBig) {
		return saved, nil, err
	}
	var keysLeftOut []string
	saved.Keys, keysLeftOut, err = d.keyFiles()
	return saved, append(keysLeftOut, leftOut...), err
}

// RescueLacks lists the key files, and then the changed files of a deployment's /etc, that the
// rescue copy has no place for.
func (d Dir) RescueLacks(id int) ([]string, error) {
	_, leftOut, err := d.makeRescueCopy(id)
	if err != nil {
		return nil, err
	}
	elsewhere, err := d.keysElsewhere(id)
	return append(elsewhere, leftOut...), err
}

// SaveRescue brings the rescue copy and its spare up to date with the /etc in use.
func (d Dir) SaveRescue(s *state.State, boot Boot) error {
	id, file := s.InUse().Info.ID, boot.rescueFile()
	earlier, err := d.Earlier(s)
	if err != nil {
		return err
	}
	// The agent does this without the node's lock.
	dir, err := os.Open(filepath.Dir(file))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("flock", err)
	}
	saved, _, err := d.makeRescueCopy(id)
	if err != nil {
		return err
	}
	saved.Partial = saved.Partial || len(earlier) > 0
	content, err := json.Marshal(saved)
	for _, name := range []string{file, file + spareSuffix} {
		if old, _ := os.ReadFile(name); err == nil && !bytes.Equal(old, content) {
			err = record.WriteFile(name, content, 0o600)
		}
	}
	return err
}

// Fingerprint changes when anything that SaveRescue would save does. It reads
// no file of /etc, and so is cheap enough to poll.
func (d Dir) Fingerprint(id int) (uint64, error) {
	hash := fnv.New64a()
	err := filepath.WalkDir(d.Etc(id), func(name string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err == nil {
			err = unix.Lstat(name, &st)
		}
		if errors.Is(err, unix.ENAMETOOLONG) {
			return nil // its directory's time has to do
		}
		fmt.Fprint(hash, st.Ctim)
		return onlyIO(err)
	})
	if err != nil {
		return 0, err
	}
	keys, _, err := d.keyFiles()
	fmt.Fprint(hash, keys)
	return hash.Sum64(), err
}

// onlyIO passes over a file that is missing, or is not what it should be.
func onlyIO(err error) error {
	if fault.IsIO(err) {
		return err
	}
	return nil
}

// rescue applies the rescue copy in file, or else its spare, to a fresh copy of image at etc.
// With neither the node still boots, on the image's own /etc, but accepts no image.
func (d Dir) rescue(etc, image, file string) error {
	for _, name := range []string{file, file + spareSuffix} {
		saved, err := record.Load[rescueCopy](name)
		if err == nil {
			err = merge.ApplyChanges(etc, saved.Etc)
		}
		if d.stopsRescue(err) {
			return err
		} else if err != nil {
			logrus.Warnf("the node's changes to /etc cannot be restored from %s: %v", filepath.Base(name), err)
			continue
		}
		if err := d.restoreAccounts(etc, image, saved.Accounts); d.stopsRescue(err) {
			return err
		} else if err != nil {
			logrus.Warnf("the node's accounts cannot be merged with the image's: %v", err)
		}
		for _, key := range saved.Keys {
			if err := d.restoreKey(key); d.stopsRescue(err) {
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

// stopsRescue reports whether an error has to stop the restoring of the rescue copy, since the
// next one would be saved from what is incomplete. What is made in memory lasts one boot, and a node must boot.
func (d Dir) stopsRescue(err error) bool { return fault.IsIO(err) && live.Mounted(string(d)) }
