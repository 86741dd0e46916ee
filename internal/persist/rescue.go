package persist

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/go-json-experiment/json"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
)

const (
	maxRescueEtc = 2 << 20
	maxKeyFiles  = 32
	maxKeySize   = 64 << 10
	spareSuffix  = ".spare"
)

// rescueCopy is what keeps a node reachable when its data partition is lost: the
// node's changes to /etc, and who may log in. It lives on the boot partition.
type rescueCopy struct {
	Format int       `json:"format"`
	Etc    []byte    `json:"etc"`
	Keys   []keyFile `json:"keys,omitempty"`
	// Partial is set if another /etc, which is not in here, may ask for signatures.
	Partial bool `json:"partial,omitzero"`
}

// keyFile is an authorized_keys, by its home below the shared directories.
type keyFile struct {
	Home    string `json:"home"`
	UID     int    `json:"uid"`
	GID     int    `json:"gid"`
	Content []byte `json:"content"`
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
	saved := rescueCopy{Format: record.Format, Partial: len(earlier) > 0}
	if saved.Etc, err = merge.SaveChanges(d.Base(id), d.Etc(id), maxRescueEtc); err != nil {
		return err
	}
	if saved.Keys, err = d.keyFiles(); err != nil {
		return err
	}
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
		fmt.Fprint(hash, st.Ctim)
		return onlyIO(err)
	})
	if err != nil {
		return 0, err
	}
	keys, err := d.keyFiles()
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

func (d Dir) keyFiles() (keys []keyFile, err error) {
	shared, err := os.OpenRoot(d.State(""))
	if err != nil {
		return nil, onlyIO(err)
	}
	defer shared.Close()
	users, err := fs.ReadDir(shared.FS(), "home")
	if onlyIO(err) != nil {
		return nil, err
	}
	dirs := []string{"root"}
	for _, user := range users {
		dirs = append(dirs, "home/"+user.Name())
	}
	for _, home := range dirs {
		// Any other error is the doing of the home's owner, and must not stop the copy.
		if key, err := readKeyFile(shared, home); errors.Is(err, unix.EIO) {
			return nil, err
		} else if err == nil && len(keys) < maxKeyFiles && fs.ValidPath(home) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// readKeyFile stays inside the home, since its owner decides what is there.
func readKeyFile(shared *os.Root, home string) (keyFile, error) {
	dir, err := shared.OpenRoot(home)
	if err != nil {
		return keyFile{}, err
	}
	defer dir.Close()
	f, err := dir.OpenFile(".ssh/authorized_keys", os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return keyFile{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	owner, ownerErr := dir.Stat(".")
	if err = errors.Join(err, ownerErr); err != nil || !info.Mode().IsRegular() || info.Size() > maxKeySize {
		return keyFile{}, cmp.Or(err, fs.ErrInvalid)
	}
	content, err := io.ReadAll(io.LimitReader(f, maxKeySize))
	st := owner.Sys().(*syscall.Stat_t)
	return keyFile{Home: home, UID: int(st.Uid), GID: int(st.Gid), Content: content}, err
}

// rescue applies the rescue copy in file, or else its spare, to a fresh etc. With
// neither the node still boots, on the image's own /etc, but accepts no image.
func (d Dir) rescue(etc, file string) error {
	for _, name := range []string{file, file + spareSuffix} {
		saved, err := record.Load[rescueCopy](name)
		if err == nil {
			err = merge.ApplyChanges(etc, saved.Etc)
		}
		// What is made in memory lasts one boot, and a node must boot.
		if fault.IsIO(err) && live.Mounted(string(d)) {
			return err
		} else if err != nil {
			logrus.Warnf("the node's changes to /etc cannot be restored from %s: %v", filepath.Base(name), err)
			continue
		}
		for _, key := range saved.Keys {
			if err := d.restoreKey(key); err != nil {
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

// restoreKey leaves a home that exists alone.
func (d Dir) restoreKey(key keyFile) error {
	if err := os.MkdirAll(d.State("home"), 0o755); err != nil {
		return err
	}
	shared, err := os.OpenRoot(d.State(""))
	if err != nil {
		return err
	}
	defer shared.Close()
	if _, err := shared.Lstat(key.Home); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	ssh := path.Join(key.Home, ".ssh")
	keys := path.Join(ssh, "authorized_keys")
	if err := shared.MkdirAll(ssh, 0o700); err != nil {
		return err
	}
	err = shared.WriteFile(keys, key.Content, 0o600)
	for _, name := range []string{key.Home, ssh, keys} {
		err = cmp.Or(err, shared.Lchown(name, key.UID, key.GID))
	}
	return err
}
