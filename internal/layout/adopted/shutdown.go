package adopted

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
)

// ShutdownProgram is what systemd runs last, with exitRoot as its root, if that has one.
const ShutdownProgram, exitRoot = "/shutdown", "/run/initramfs"

// RemoveAtShutdown is Remove for a node, which cannot delete what it runs from.
func (l *Layout) RemoveAtShutdown() error {
	if err := os.MkdirAll(exitRoot, 0o755); err != nil {
		return err
	}
	// /run may forbid programs.
	if err := unix.Mount("tmpfs", exitRoot, "tmpfs", 0, "mode=700"); err != nil {
		return &os.PathError{Op: "mount", Path: exitRoot, Err: err}
	}
	for _, dir := range []string{Ours, "dev", "proc", "sys", "run", "oldroot"} {
		if err := os.Mkdir(filepath.Join(exitRoot, dir), 0o755); err != nil {
			return err
		}
	}
	program, err := os.ReadFile("/" + deployment.Binary)
	if err == nil {
		err = record.Save(filepath.Join(exitRoot, recordFile), l.Record)
	}
	if err != nil {
		return err
	}
	return record.WriteFile(exitRoot+ShutdownProgram, program, 0o755)
}

// RemoveNow is the work of the ShutdownProgram.
func RemoveNow() error {
	r, err := Load("/")
	if err != nil {
		return err
	}
	if err := unix.Unmount("/oldroot", unix.MNT_DETACH); err != nil {
		return &os.PathError{Op: "unmount", Path: "/oldroot", Err: err}
	}
	o := &Open{Layout: Layout{Record: r}}
	if err = o.mountAll(volume.Attached(), volume.Attached, volume.Write); err == nil && o.Undone {
		err = o.Remove()
	}
	return errors.Join(err, o.Close())
}
