package data

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/go-json-experiment/json"

	"github.com/osupgrade/osupgrade/internal/etcmerge"
	"github.com/osupgrade/osupgrade/internal/record"
)

const (
	maxRescueEtc = 2 << 20
	maxKeyFiles  = 32
	maxKeySize   = 64 << 10
)

// rescueCopy is what keeps a node reachable when its data partition is lost: the
// node's changes to /etc, and who may log in. It lives on the boot partition.
type rescueCopy struct {
	Format int       `json:"format"`
	Etc    []byte    `json:"etc"`
	Keys   []keyFile `json:"keys,omitempty"`
}

// keyFile is an authorized_keys, by its home below the shared directories.
type keyFile struct {
	Home    string `json:"home"`
	UID     int    `json:"uid"`
	GID     int    `json:"gid"`
	Content []byte `json:"content"`
}

// SaveRescue brings the rescue copy in file up to date with a deployment.
func (d Dir) SaveRescue(id int, file string) error {
	etc, err := etcmerge.SaveChanges(d.Base(id), d.Etc(id), maxRescueEtc)
	if err != nil {
		return err
	}
	content, err := json.Marshal(rescueCopy{Format: record.Format, Etc: etc, Keys: d.keyFiles()})
	if err != nil {
		return err
	}
	if old, err := os.ReadFile(file); err == nil && bytes.Equal(old, content) {
		return nil
	}
	return record.WriteFile(file, content, 0o600)
}

func (d Dir) keyFiles() []keyFile {
	state, err := os.OpenRoot(d.State(""))
	if err != nil {
		return nil
	}
	defer state.Close()
	homes, _ := fs.Glob(state.FS(), "home/*")
	var keys []keyFile
	for _, home := range append([]string{"root"}, homes...) {
		if key, ok := readKeyFile(state, home); ok && len(keys) < maxKeyFiles && fs.ValidPath(home) {
			keys = append(keys, key)
		}
	}
	return keys
}

// readKeyFile stays inside the home, since its owner decides what is there.
func readKeyFile(state *os.Root, home string) (keyFile, bool) {
	dir, err := state.OpenRoot(home)
	if err != nil {
		return keyFile{}, false
	}
	defer dir.Close()
	f, err := dir.OpenFile(".ssh/authorized_keys", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return keyFile{}, false
	}
	defer f.Close()
	info, err := f.Stat()
	owner, ownerErr := dir.Stat(".")
	if err != nil || ownerErr != nil || !info.Mode().IsRegular() || info.Size() > maxKeySize {
		return keyFile{}, false
	}
	content, err := io.ReadAll(io.LimitReader(f, maxKeySize))
	st := owner.Sys().(*syscall.Stat_t)
	return keyFile{Home: home, UID: int(st.Uid), GID: int(st.Gid), Content: content}, err == nil
}

// rescue applies the rescue copy in file to a fresh etc, and restores the SSH
// keys that the shared directories lack.
func (d Dir) rescue(etc, file string) error {
	saved, err := record.Load[rescueCopy](file)
	if err != nil {
		return err
	}
	err = errors.Join(etcmerge.ApplyChanges(etc, saved.Etc), os.MkdirAll(d.State("home"), 0o755))
	state, openErr := os.OpenRoot(d.State(""))
	if openErr != nil {
		return errors.Join(err, openErr)
	}
	defer state.Close()
	for _, key := range saved.Keys {
		if _, missing := state.Lstat(key.Home); missing == nil {
			continue
		}
		ssh := path.Join(key.Home, ".ssh")
		keys := path.Join(ssh, "authorized_keys")
		err = errors.Join(err, state.MkdirAll(ssh, 0o700), state.WriteFile(keys, key.Content, 0o600))
		for _, name := range []string{key.Home, ssh, keys} {
			err = errors.Join(err, state.Lchown(name, key.UID, key.GID))
		}
	}
	return err
}
