// Package seed remembers the files that install put in /etc, such as network settings
// and SSH keys, so that a reset can return to them.
package seed

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

const (
	// accountsName, beside the copies, lets seeded account files be merged with those of a later image.
	// It is written last, and so also shows that the copies are complete.
	accountsName    = "accounts.tar.gz"
	maxAccountsSize = 32 << 20
)

// loginFiles are the usual places of network settings and logins.
var loginFiles = []string{
	"/etc/systemd/network", "/etc/NetworkManager/system-connections", "/etc/network", "/etc/netplan", "/etc/sysconfig/network", "/etc/resolv.conf",
	"/etc/ssh/authorized_keys", "/etc/ssh/authorized_keys.d", "/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d", "/root/.ssh/authorized_keys",
}

// Files is a node's seeded files.
type Files struct{ data persist.Dir }

// On returns the seeded files on a data partition.
func On(data persist.Dir) Files { return Files{data} }

// PathsIn lists the paths that the files of a directory get when it is laid over /etc.
func PathsIn(dir string) (paths []string, err error) {
	err = filepath.WalkDir(dir+"/.", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name, err = filepath.Rel(dir, name)
		paths = append(paths, "/etc/"+name)
		return err
	})
	return paths, err
}

// Save records the seeded paths, and copies the files from a new deployment's /etc. Only root can read the copies.
func (f Files) Save(id int, paths []string) error {
	if err := persist.SaveSeedList(f.data, paths); err != nil || len(paths) == 0 {
		return err
	}
	copies := f.data.Path(persist.SeedCopies)
	if err := os.Mkdir(copies, 0o700); err != nil {
		return err
	}
	for _, name := range paths {
		// A socket is in the list, but was not put in /etc.
		if err := merge.Transplant(copies, string(f.data.Deployment(id)), name[1:]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// If the account files are too big for this, a reset restores them whole, with no merge.
	saved, err := persist.EtcOf(f.data, id).SaveAccounts(maxAccountsSize)
	if err != nil && !errors.Is(err, merge.ErrTooBig) {
		return err
	}
	if err := f.data.Sync(); err != nil {
		return err
	}
	return record.WriteFile(filepath.Join(copies, accountsName), saved, 0o600)
}

// Paths returns the seeded paths. If they are not recorded, it returns the usual places of network settings and logins.
func (f Files) Paths() (paths []string, recorded bool, err error) {
	if paths, recorded, err = persist.LoadSeedList(f.data); !recorded {
		paths = loginFiles
	}
	return paths, recorded, err
}

// Compare returns which of the paths have a copy, and which of those differ from their copy in a deployment's /etc.
func (f Files) Compare(id int, paths []string) (stored, changed []string, err error) {
	if complete, err := files.Exists(f.data.Path(persist.SeedCopies, accountsName)); !complete {
		return nil, nil, err
	}
	for _, name := range paths {
		copied := f.data.Path(persist.SeedCopies, name)
		if found, err := files.Exists(copied); fault.IsIO(err) {
			return nil, nil, err
		} else if !found {
			continue
		}
		same, err := merge.SameFile(copied, filepath.Join(string(f.data.Deployment(id)), name))
		if fault.IsIO(err) {
			return nil, nil, err
		}
		if stored = append(stored, name); !same {
			changed = append(changed, name)
		}
	}
	return stored, changed, nil
}

// Restore puts the copies of the paths into the /etc in dir, which was just made from imageEtc.
func (f Files) Restore(dir persist.DeploymentDir, imageEtc string, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	for _, name := range paths {
		if err := merge.Transplant(string(dir), f.data.Path(persist.SeedCopies), name[1:]); err != nil {
			return err
		}
	}
	saved, err := os.ReadFile(f.data.Path(persist.SeedCopies, accountsName))
	if err != nil {
		return err
	}
	return accounts.On(f.data).RestoreSaved(dir.Path(persist.LiveEtc), imageEtc, saved)
}
