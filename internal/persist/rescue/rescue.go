// Package rescue keeps a node reachable when its data partition is lost. It keeps a copy of
// the node's changes to /etc, and of its users' SSH keys, on the boot partition.
package rescue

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
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
)

const (
	maxEtc      = 2 << 20
	maxAccounts = 2 << 20
)

// Copy is a node's rescue copy.
type Copy struct {
	data persist.Dir
	// files has the copy, and then its spare.
	files [2]string
}

// Of returns the rescue copy of a data partition.
func Of(data persist.Dir, boot persist.Boot) Copy {
	return Copy{data: data, files: [2]string{boot.RescueFile(), boot.RescueFile() + ".spare"}}
}

// contents is what each of the files holds.
type contents struct {
	Format int    `json:"format"`
	Etc    []byte `json:"etc"`
	// Accounts lets the account files be merged with another image than the one that they were saved on.
	Accounts []byte    `json:"accounts,omitempty"`
	Keys     []keyFile `json:"keys,omitempty"`
	// Partial is set if the copy may lack settings that require signatures.
	Partial bool `json:"partial,omitzero"`
}

// trustSettings are the paths of the settings that can require signatures.
var trustSettings = []string{"/etc/osupgrade/config.yaml", "/etc/osupgrade/config.d", "/etc/containers/policy.json"}

// collect reads what the copy is to hold. It also lists the key files and the changed files of /etc that do not fit.
func (c Copy) collect(id int) (saved contents, leftOut []string, err error) {
	saved.Format = record.Format
	if saved.Etc, leftOut, err = merge.SaveChanges(c.data.Deployment(id).Path(persist.ImageEtc), c.data.Etc(id), maxEtc); err != nil {
		return saved, nil, err
	}
	saved.Partial = slices.ContainsFunc(leftOut, func(name string) bool {
		return subpath.Within(name, trustSettings...)
	})
	if saved.Accounts, err = persist.EtcOf(c.data, id).SaveAccounts(maxAccounts); err != nil && !errors.Is(err, merge.ErrTooBig) {
		return saved, nil, err
	}
	var keysLeftOut []string
	saved.Keys, keysLeftOut, err = readKeyFiles(c.data.Path(persist.SharedDirs))
	return saved, append(keysLeftOut, leftOut...), err
}

// Lacks lists the key files, and then the changed files of a deployment's /etc, that the
// copy cannot hold.
func (c Copy) Lacks(id int) ([]string, error) {
	_, leftOut, err := c.collect(id)
	if err != nil {
		return nil, err
	}
	elsewhere, err := keysElsewhere(persist.NodeFiles{Data: c.data, Deployment: id})
	return append(elsewhere, leftOut...), err
}

// Save brings the rescue copy and its spare up to date with the /etc in use.
func (c Copy) Save(s *state.State) error {
	stranded, err := aside.On(c.data).StrandedEtcs(s)
	if err != nil {
		return err
	}
	// The agent saves the copy without holding the node's lock, so lock the directory.
	dir, err := os.Open(filepath.Dir(c.files[0]))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("flock", err)
	}
	saved, _, err := c.collect(s.InUse().Info.ID)
	if err != nil {
		return err
	}
	saved.Partial = saved.Partial || len(stranded) > 0
	content, err := json.Marshal(saved)
	for _, name := range c.files {
		if old, _ := os.ReadFile(name); err == nil && !bytes.Equal(old, content) {
			err = record.WriteFile(name, content, 0o600)
		}
	}
	return err
}

// Fingerprint changes when anything that Save would save does. It reads
// no file of /etc, and so is cheap enough to poll.
func (c Copy) Fingerprint(id int) (uint64, error) {
	hash := fnv.New64a()
	err := filepath.WalkDir(c.data.Etc(id), func(name string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err == nil {
			err = unix.Lstat(name, &st)
		}
		if errors.Is(err, unix.ENAMETOOLONG) {
			return nil // the change time of its directory must suffice
		}
		fmt.Fprint(hash, st.Ctim)
		return fault.OnlyIO(err)
	})
	if err != nil {
		return 0, err
	}
	keys, _, err := readKeyFiles(c.data.Path(persist.SharedDirs))
	fmt.Fprint(hash, keys)
	return hash.Sum64(), err
}
