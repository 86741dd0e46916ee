package ids

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// maxFile limits the size of an account file, since init merges these files in memory.
const maxFile = 64 << 20

// ErrTooLarge means that an account file is larger than the limit.
var ErrTooLarge = fmt.Errorf("larger than the limit for an account file, %d MiB", maxFile>>20)

var (
	etcFiles   = []string{"passwd", "shadow", "group", "gshadow", "subuid", "subgid"}
	otherFiles = []string{"usr/lib/passwd", "usr/lib/group"}
)

// CheckEtc fails if an account file of an /etc is too large.
func CheckEtc(etc fs.FS) error { return checkSizes(etc, "/etc", etcFiles) }

// CheckImage fails if an account file of a system's tree is too large. It reads no content.
func CheckImage(tree fs.FS) error {
	names := slices.Clone(otherFiles)
	for _, name := range etcFiles {
		names = append(names, "etc/"+name)
	}
	for _, dir := range []string{"etc", "usr/lib"} {
		sysusers, err := fs.Glob(tree, dir+"/sysusers.d/*.conf")
		if err != nil {
			return err
		}
		names = append(names, sysusers...)
	}
	return refuseTooLarge(checkSizes(tree, "/", names))
}

func checkSizes(tree fs.FS, at string, names []string) error {
	for _, name := range names {
		info, err := fs.Lstat(tree, name)
		if fault.IsIO(err) {
			return err
		}
		if err == nil && info.Mode().IsRegular() && info.Size() > maxFile {
			return tooLarge(path.Join(at, name))
		}
	}
	return nil
}

func tooLarge(name string) error { return fmt.Errorf("%q is %w", name, ErrTooLarge) }

// refuseTooLarge turns ErrTooLarge into a refusal of the image.
func refuseTooLarge(err error) error {
	if errors.Is(err, ErrTooLarge) {
		return fault.Refused.Errorf(reason.Limit, "the image's %w: build the image with fewer accounts", err)
	}
	return err
}
