package etcmerge

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// varIdentityFiles is identityFiles for /var.
var varIdentityFiles = []string{
	"lib/systemd/random-seed",
	"lib/systemd/credential.secret",
	"lib/urandom/random-seed",
	"lib/random-seed",
	"lib/dbus/machine-id",
}

const stagingName = ".osupgrade-new"

// AddMissing gives dst the paths that src has and dst lacks, but for the identity
// files of a /var and the patterns in skip, which are relative to src. It creates
// a dst that is absent, and has nothing to add from a src that is.
//
// What it adds is flushed before it gets its name: a file cut short by a power
// loss would count as present for ever.
func AddMissing(dst, src string, skip ...string) (err error) {
	root, err := load(src)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	dst = filepath.Clean(dst)
	missing, err := findMissing(dst, root.without(varIdentityFiles...).without(skip...).without(stagingName))
	if err != nil {
		return err
	}
	staging := filepath.Join(dst, stagingName)
	if len(missing) == 1 && missing[0].name == dst {
		staging = filepath.Join(filepath.Dir(dst), stagingName)
	}
	if err := os.RemoveAll(staging); err != nil || len(missing) == 0 {
		return err
	}
	if err := os.MkdirAll(staging, 0o755); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()
	return publish(staging, missing)
}

// namedEntry is an entry with the name that it has or will get.
type namedEntry struct {
	name string
	*entry
}

func findMissing(name string, e *entry) ([]namedEntry, error) {
	info, err := os.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return []namedEntry{{name, e}}, nil
	} else if err != nil || !info.IsDir() {
		return nil, err
	}
	var missing []namedEntry
	for _, child := range names(e) {
		more, err := findMissing(filepath.Join(name, child), e.children[child])
		if err != nil {
			return nil, err
		}
		missing = append(missing, more...)
	}
	return missing, nil
}

func publish(staging string, missing []namedEntry) error {
	temp := func(i int) string { return filepath.Join(staging, strconv.Itoa(i)) }
	for i, p := range missing {
		if err := p.create(temp(i)); err != nil {
			return err
		}
	}
	if err := record.SyncFS(staging); err != nil {
		return err
	}
	for i, p := range missing {
		if err := os.Rename(temp(i), p.name); err != nil {
			return err
		}
	}
	return record.SyncFS(staging)
}
