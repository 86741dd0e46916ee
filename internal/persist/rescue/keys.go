package rescue

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/persist"
)

const (
	authorizedKeys = ".ssh/authorized_keys"
	// maxKeys is the limit for all homes together. Each file counts as its size plus keyOverhead.
	maxKeys     = 2 << 20
	keyOverhead = 128
)

// keyFile is one authorized_keys file. Home is relative to the shared directories, such as home/ann.
type keyFile struct {
	Home    string `json:"home"`
	UID     int    `json:"uid"`
	GID     int    `json:"gid"`
	Content []byte `json:"content"`
}

// readKeyFiles reads the keys of /root and of each home in /home, and lists the files that do not fit.
// Root's come first, and then small files before large ones, so that no user can crowd out the others.
func readKeyFiles(sharedDirs string) (keys []keyFile, leftOut []string, err error) {
	shared, err := os.OpenRoot(sharedDirs)
	if err != nil {
		return nil, nil, fault.OnlyIO(err)
	}
	defer shared.Close()
	homes, err := homesWithKeys(shared)
	if err != nil {
		return nil, nil, err
	}
	room := int64(maxKeys)
	for _, home := range homes {
		// The owner of the home can cause any error but EIO, and must not be able to stop the copy.
		switch key, err := readKeyFile(shared, home, room-keyOverhead); {
		case errors.Is(err, unix.EIO):
			return nil, nil, err
		case err != nil || !fs.ValidPath(home):
			leftOut = append(leftOut, path.Join("/", home, authorizedKeys))
		default:
			keys, room = append(keys, key), room-keyOverhead-int64(len(key.Content))
		}
	}
	return keys, leftOut, nil
}

// homesWithKeys lists the homes that have a key file, in the order in which they are saved.
func homesWithKeys(shared *os.Root) (homes []string, err error) {
	users, err := fs.ReadDir(shared.FS(), "home")
	if fault.IsIO(err) {
		return nil, err
	}
	homes = []string{"root"}
	for _, user := range users {
		homes = append(homes, "home/"+user.Name())
	}
	sizes := map[string]int64{}
	for _, home := range homes {
		if info, err := shared.Lstat(path.Join(home, authorizedKeys)); errors.Is(err, unix.EIO) {
			return nil, err
		} else if err == nil {
			sizes[home] = info.Size()
		}
	}
	slices.SortStableFunc(homes[1:], func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) })
	return slices.DeleteFunc(homes, func(home string) bool { _, found := sizes[home]; return !found }), nil
}

// readKeyFile follows no link out of the home, since its owner decides what is there.
func readKeyFile(shared *os.Root, home string, limit int64) (keyFile, error) {
	dir, err := shared.OpenRoot(home)
	if err != nil {
		return keyFile{}, err
	}
	defer dir.Close()
	f, err := dir.OpenFile(authorizedKeys, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return keyFile{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	owner, ownerErr := dir.Stat(".")
	if err = errors.Join(err, ownerErr); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return keyFile{}, cmp.Or(err, fs.ErrInvalid)
	}
	content, err := io.ReadAll(io.LimitReader(f, limit))
	st := owner.Sys().(*syscall.Stat_t)
	return keyFile{Home: home, UID: int(st.Uid), GID: int(st.Gid), Content: content}, err
}

// keysElsewhere lists the key files that sshd reads by default, and that readKeyFiles does not look for.
func keysElsewhere(node persist.NodeFiles) (files []string, err error) {
	users, err := node.ReadFile("/etc/passwd")
	if err != nil {
		return nil, fault.OnlyIO(err)
	}
	for _, user := range passwd.Accounts(string(users), passwd.Home+1) {
		home := path.Clean(user[passwd.Home])
		if !path.IsAbs(home) {
			continue
		}
		names := []string{authorizedKeys + "2"}
		if home != "/root" && path.Dir(home) != "/home" {
			names = append(names, authorizedKeys)
		}
		for _, name := range names {
			name = path.Join(home, name)
			if _, err := node.Lstat(name); errors.Is(err, unix.EIO) {
				return nil, err
			} else if err == nil && !strings.HasPrefix(name, "/etc/") {
				files = append(files, name)
			}
		}
	}
	return files, nil
}

// restoreKeyFile makes a home with the key file in it. It does nothing if the home exists.
func restoreKeyFile(sharedDirs string, key keyFile) error {
	if err := os.MkdirAll(filepath.Join(sharedDirs, "home"), 0o755); err != nil {
		return err
	}
	shared, err := os.OpenRoot(sharedDirs)
	if err != nil {
		return err
	}
	defer shared.Close()
	if _, err := shared.Lstat(key.Home); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	keys := path.Join(key.Home, authorizedKeys)
	if err := shared.MkdirAll(path.Dir(keys), 0o700); err != nil {
		return err
	}
	err = shared.WriteFile(keys, key.Content, 0o600)
	for _, name := range []string{key.Home, path.Dir(keys), keys} {
		err = cmp.Or(err, shared.Lchown(name, key.UID, key.GID))
	}
	return err
}
