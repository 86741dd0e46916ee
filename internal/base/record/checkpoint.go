package record

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// The ioctls FIFREEZE and FITHAW.
const freeze, thaw = 0xc0045877, 0xc0045878

// Checkpoint flushes the filesystem that holds path, so that GRUB, which replays no journal, sees the changes.
func Checkpoint(path string) error {
	// The first call writes metadata after its cache flush; the second flushes that.
	for range 2 {
		if err := SyncFS(path); err != nil {
			return err
		}
	}
	if st := (unix.Statfs_t{}); unix.Statfs(path, &st) != nil || st.Type != unix.XFS_SUPER_MAGIC {
		return nil
	}
	return emptyXFSLog(path)
}

// emptyXFSLog freezes and thaws the filesystem, which is the only way to make XFS write its log back.
func emptyXFSLog(path string) error {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		path = filepath.Dir(path)
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	// If this process is killed while the filesystem is frozen, the pipe closes, and the helper thaws it.
	helper := exec.Command("/bin/sh", "-c", "trap '' INT TERM HUP; read -r _ || fsfreeze --unfreeze /proc/self/fd/3/.")
	helper.Env, helper.ExtraFiles, helper.SysProcAttr = []string{"PATH=/usr/sbin:/sbin:/usr/bin"}, []*os.File{dir}, &syscall.SysProcAttr{Setsid: true}
	release, err := helper.StdinPipe()
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return err
	}
	if err = unix.IoctlSetInt(int(dir.Fd()), freeze, 0); err == nil {
		err = unix.IoctlSetInt(int(dir.Fd()), thaw, 0)
	}
	_, releaseErr := release.Write([]byte("\n"))
	return errors.Join(os.NewSyscallError("freeze and thaw", err), releaseErr, helper.Wait())
}
