package selinux

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// HasLabel reports whether the file at path has a label.
func HasLabel(path string) bool {
	label, _ := file{name: path}.label()
	return label != ""
}

// ClearTree removes the label of every file below root.
func ClearTree(ctx context.Context, root string) error {
	return walk(ctx, Place{root, "/"}, everywhere, file.clearLabel)
}

// clearLabel removes the file's label. A kernel that runs a policy lets nobody do that, so there
// the file gets the label that the policy shows for unlabelled files, if the policy allows it.
func (f file) clearLabel() error {
	have, err := f.label()
	if err != nil || have == "" || have == unlabelled() {
		return err
	}
	err = beneath.Failure("remove the label of", f.at, unix.Lremovexattr(f.name, Attribute))
	if errors.Is(err, unix.EACCES) && unlabelled() != "" {
		err = f.setLabel(unlabelled())
	}
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENODATA) {
		return nil
	}
	return err
}

// unlabelled is "" where no policy runs.
var unlabelled = sync.OnceValue(func() string {
	label, _ := os.ReadFile("/sys/fs/selinux/initial_contexts/unlabeled")
	return strings.TrimSuffix(string(label), "\x00")
})
