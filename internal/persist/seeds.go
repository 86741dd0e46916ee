package persist

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

const (
	// seedsDir has, below etc, the seeded files as the installation left them.
	seedsDir = "seeded"
	// seededAccounts, in there, is written last. It lets seeded account files be merged with a later image's.
	seededAccounts    = "accounts.tar.gz"
	maxSeededAccounts = 32 << 20
)

// seeded lists the files that the installation put in /etc.
type seeded struct {
	Format int      `json:"format"`
	Paths  []string `json:"paths"`
}

// loginFiles stand for what was seeded, where that is not recorded.
var loginFiles = []string{
	"/etc/systemd/network", "/etc/NetworkManager/system-connections", "/etc/network", "/etc/netplan", "/etc/sysconfig/network", "/etc/resolv.conf",
	"/etc/ssh/authorized_keys", "/etc/ssh/authorized_keys.d", "/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d", "/root/.ssh/authorized_keys",
}

// NoteSeeded records the files of a directory that was laid over /etc. With "" there were none.
func (d Dir) NoteSeeded(dir string) error {
	list := seeded{Format: record.Format}
	if dir != "" {
		err := filepath.WalkDir(dir+"/.", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			name, err = filepath.Rel(dir, name)
			list.Paths = append(list.Paths, "/etc/"+name)
			return err
		})
		if err != nil {
			return err
		}
	}
	return record.Save(string(d.sub("seeded.json")), list)
}

// Seeded gives what NoteSeeded recorded. Without a record it gives the usual places of network settings and logins.
func (d Dir) Seeded() (paths []string, recorded bool, err error) {
	list, err := record.Load[seeded](string(d.sub("seeded.json")))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrDamaged) {
		return loginFiles, false, nil
	}
	return list.Paths, true, err
}

// StoreSeeds copies the seeded files from a new deployment's /etc, so that a reset can return to them.
// Only root can read the copy.
func (d Dir) StoreSeeds(id int) error {
	paths, _, err := d.Seeded()
	if err != nil || len(paths) == 0 {
		return err
	}
	store := string(d.sub(seedsDir))
	if err := os.Mkdir(store, 0o700); err != nil {
		return err
	}
	for _, name := range paths {
		// A socket is listed, and was not seeded.
		if err := merge.Transplant(store, d.home(id), name[1:]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	accounts, err := d.EtcOf(id).SaveAccounts(maxSeededAccounts)
	if err != nil && !errors.Is(err, merge.ErrTooBig) { // then the files come back whole, with no merge
		return err
	}
	if err := d.Sync(); err != nil {
		return err
	}
	return record.WriteFile(filepath.Join(store, seededAccounts), accounts, 0o600)
}

// StoredSeeds gives those of some seeded paths that have a stored copy, and those of
// them that differ from it in a deployment's /etc.
func (d Dir) StoredSeeds(id int, paths []string) (stored, changed []string, err error) {
	if whole, err := d.sub(seedsDir).sub(seededAccounts).exists(); !whole {
		return nil, nil, err
	}
	for _, name := range paths {
		copied := d.sub(seedsDir).sub(name)
		if found, err := copied.exists(); onlyIO(err) != nil {
			return nil, nil, err
		} else if !found {
			continue
		}
		same, err := merge.SameFile(string(copied), filepath.Join(d.home(id), name))
		if onlyIO(err) != nil {
			return nil, nil, err
		}
		if stored = append(stored, name); !same {
			changed = append(changed, name)
		}
	}
	return stored, changed, nil
}

// reseed gives a deployment's fresh /etc the stored copies of some paths. image is its image's /etc.
func (d Dir) reseed(fresh Dir, id int, image string, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	store := string(d.sub(seedsDir))
	for _, name := range paths {
		if err := merge.Transplant(fresh.home(id), store, name[1:]); err != nil {
			return err
		}
	}
	accounts, err := os.ReadFile(filepath.Join(store, seededAccounts))
	if err != nil {
		return err
	}
	return d.restoreAccounts(fresh.Etc(id), image, accounts)
}
