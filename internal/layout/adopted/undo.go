package adopted

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// ErrFinished is the answer to all that needs the old system, once that is given up.
var ErrFinished = fault.Failed.Errorf(reason.Finished, "the old system was given up with osupgrade adopt --finish, and cannot be had back")

// Spool keeps an image's download, below the old system's root, from the plan until a trial is confirmed.
const Spool = "var/cache/osupgrade-adopt"

// DropSpool deletes that download.
func (l *Layout) DropSpool() error { return os.RemoveAll(filepath.Join(l.RootDir, Spool)) }

// UndoPlan says what Unhook and Remove would delete.
func (l *Layout) UndoPlan() api.Plan {
	p := api.Plan{OldSystem: l.OldName, Shared: l.Shares}
	dirs := map[string]string{"/" + layout.AdoptedTrees: filepath.Join(l.RootDir, layout.AdoptedTrees), "/boot/" + Ours: string(l.Records()), "the node's /etc": filepath.Join(string(l.Data()), "deployments")}
	shared, _ := os.ReadDir(l.Data().State("")) // there is none before the first boot
	for _, dir := range shared {
		dirs["the node's own /"+dir.Name()] = l.Data().State(dir.Name())
	}
	sizes := tally{}
	for name, dir := range dirs {
		eachFile(dir, func(_ string, info fs.FileInfo) { sizes.add(name, info) })
	}
	p.Deletes = sizes.list()
	return p
}

// Unhook gives GRUB back to the old system.
func (l *Layout) Unhook() error {
	if err := l.menu().Unhook(l.HadCustom); err != nil {
		return err
	}
	l.Undone = true
	return l.save()
}

// Remove deletes all that is osupgrade's from a machine that is unhooked. The record goes last,
// so that a run that is cut short can be made again.
func (l *Layout) Remove() error {
	top := filepath.Join(l.RootDir, Ours)
	if below, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(top)); len(below) > 0 {
		return fault.Failed.Errorf(reason.DiskInUse, "something is mounted at %s, and would be deleted with it: unmount that, and run this again", below[0].Mountpoint)
	}
	doomed := []string{l.Counter(), string(l.Records()), filepath.Join(l.RootDir, Spool)}
	entries, err := os.ReadDir(top)
	for _, e := range entries {
		if Ours+"/"+e.Name() != recordFile {
			doomed = append(doomed, filepath.Join(top, e.Name()))
		}
	}
	for _, dir := range append(doomed, top) {
		if _, absent := os.Lstat(dir); err != nil || absent != nil {
			continue
		}
		if err = merge.RemoveAll(dir); err == nil {
			err = record.SyncFS(filepath.Dir(dir))
		}
	}
	return err
}

// RemovePartial deletes what a power cut leaves of osupgrade's directory with no record in it.
func RemovePartial(root string) error {
	if err := os.RemoveAll(filepath.Join(root, Spool)); err != nil {
		return err
	}
	for _, name := range []string{recordFile + ".new", Ours} {
		if err := os.Remove(filepath.Join(root, name)); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTEMPTY) && !errors.Is(err, syscall.ENOTDIR) {
			return err
		}
	}
	return nil
}
