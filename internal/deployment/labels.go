package deployment

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// labelsDue is there while some files lack their labels, since the policy that ran during
// the staging did not know them. The first boot has no policy yet, and sets them.
const labelsDue = Dir + "/labels-due"

// Opener opens the files of a tree that need not be on a disk.
func Opener(tree fs.FS) selinux.Opener {
	return func(name string) (fs.File, error) {
		at, err := resolveIn(tree, name)
		if err != nil {
			return nil, err
		}
		// To open a device or a pipe could have effects, or hang.
		if info, err := fs.Lstat(tree, fileindex.Clean(at)); fault.IsIO(err) {
			return nil, err
		} else if err != nil || !info.Mode().IsRegular() {
			return nil, fs.ErrNotExist
		}
		return tree.Open(fileindex.Clean(at))
	}
}

// TakePolicy decides whether the tree is to be labelled, and gives its policy if that could be
// read. An enforcing image gets the arguments that turn SELinux on. Call it after TakeFamily.
func (i *Info) TakePolicy(tree fs.FS) (*selinux.Policy, error) {
	if i.Labelled = false; cmdline.Value(i.Args(), "selinux") == "0" {
		return nil, nil
	}
	config, policy, err := readPolicy(tree)
	if err == nil {
		err = policy.Check()
	}
	switch {
	case err == nil, errors.Is(err, selinux.ErrIncomplete): // the written tree is judged again
		i.Labelled = true
	case fault.IsIO(err):
		return nil, err
	case config.Enforcing:
		return nil, fault.Refused.Errorf(reason.SELinux, "the image is set to enforce SELinux, and cannot be labelled, since %s: mend its policy, or add selinux=0 to the kernel arguments", err.Error())
	case !errors.Is(err, selinux.ErrNoPolicy):
		logrus.Warnf("the image gets no SELinux labels, since %v", err)
		return nil, nil
	}
	for _, arg := range []string{"selinux=1", "security=selinux"} {
		if config.Enforcing && cmdline.Value(i.Args(), cmdline.Name(arg)) == "" {
			i.ImageArgs = slices.Insert(i.ImageArgs, 0, arg)
		}
	}
	return policy, nil
}

func readPolicy(tree fs.FS) (selinux.Config, *selinux.Policy, error) {
	config, err := selinux.ReadConfig(Opener(tree))
	if err != nil {
		return config, nil, err
	}
	source, err := config.Source()
	if err != nil {
		return config, nil, err
	}
	policy, err := source.Parse()
	return config, policy, err
}

func labelledTree(root string) selinux.Tree {
	return selinux.Tree{
		Root: root, Secondary: []string{"/" + Dir, "/sysroot", "/ostree"},
		// systemd gives a service its domain by the label of its program.
		As: map[string]string{"/" + Binary: commandPath},
	}
}

// WithLabelCopies counts a hard link as a file of its own where Label will make it one.
// It tells files apart by their content, which can only count too many.
func WithLabelCopies(files footprint.Files, policy *selinux.Policy) footprint.Files {
	labels := map[fileindex.Sum][]string{}
	for _, f := range files {
		if f.Hardlink && f.Type == fileindex.File {
			labels[f.Sum] = nil
		}
	}
	files, tree := slices.Clone(files), labelledTree("")
	for i, f := range files {
		seen, linked := labels[f.Sum]
		if !linked || f.Type != fileindex.File {
			continue
		}
		if label := policy.OwnLabel(tree, "/"+f.Path); label != "" && !slices.Contains(seen, label) {
			labels[f.Sum] = append(seen, label)
			if f.Hardlink && len(seen) > 0 {
				files[i].Hardlink, files[i].Holes = false, 0
			}
		}
	}
	return files
}

// Label gives a finished tree its labels, or leaves the rest of that to its first boot.
func Label(ctx context.Context, root string, policy *selinux.Policy) error {
	complete, err := policy.LabelTree(ctx, labelledTree(root))
	switch {
	case err != nil:
		return err
	case !complete:
		return os.WriteFile(filepath.Join(root, labelsDue), nil, 0o644)
	}
	if _, err := os.Lstat(filepath.Join(root, labelsDue)); err != nil {
		return nil
	}
	if err := record.SyncFS(root); err != nil {
		return err
	}
	return os.Remove(filepath.Join(root, labelsDue))
}

// LabelsDue reports whether the tree at root needs Label before a policy is loaded.
func (i Info) LabelsDue(root string) bool {
	_, err := os.Lstat(filepath.Join(root, labelsDue))
	return err == nil || !i.Labelled
}
