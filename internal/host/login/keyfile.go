package login

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxKeyFile is how much of a user's file is read.
const maxKeyFile = 1 << 20

func (running) readAsSSHD(ctx context.Context, a attempt, name string) ([]byte, answer) {
	type result struct {
		text []byte
		answer
	}
	done := make(chan result, 1)
	go func() {
		// sshd reads the file as the user, who on NFS may have more rights than root. The thread that takes
		// the user's ids is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		if err := errors.Join(unix.Setgroups(a.user.gids), unix.Setfsgid(a.user.Gid), unix.Setfsuid(a.user.Uid)); err != nil {
			done <- result{nil, cannotTell("cannot read %s as its user: %v", name, err)}
			return
		}
		text, outcome := a.readFile(name)
		done <- result{text, outcome}
	}()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case r := <-done:
		return r.text, r.answer
	case <-ctx.Done():
		return nil, cannotTell("reading %s takes too long", name)
	}
}

func (a attempt) readFile(name string) ([]byte, answer) {
	f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		return nil, granted
	case errors.Is(err, fs.ErrPermission):
		return nil, refuse("the account may not read %s", name)
	case err != nil:
		return nil, cannotTell("%v", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && !info.Mode().IsRegular() {
		return nil, refuse("%s is not a regular file", name)
	}
	text, err := io.ReadAll(io.LimitReader(f, maxKeyFile))
	if err != nil {
		return nil, cannotTell("%v", err)
	}
	if trusted := a.trusts(name); trusted.certainty != yes {
		return nil, trusted
	}
	return text, granted
}

// trusts checks the SELinux labels of the file and all the directories above it. Under StrictModes it checks
// their modes too, up to the home directory.
func (a attempt) trusts(name string) answer {
	name, err := filepath.EvalSymlinks(name)
	if err != nil {
		return cannotTell("%v", err)
	}
	home, _ := filepath.EvalSymlinks(a.user.Home) // it need not exist
	policy := runningPolicy(a.serverPID)
	for strict := a.isOn("strictmodes"); ; name = filepath.Dir(name) {
		info, err := os.Stat(name)
		if err != nil {
			return cannotTell("%v", err)
		}
		if strict && a.othersCanWrite(info) {
			return refuse("sshd has StrictModes yes, and other users can write to %s", name)
		}
		if label := labelOf(name); policy.denies(label, info.IsDir()) {
			return refuse("SELinux keeps sshd from reading %s, which has the label %s", name, label)
		}
		if name == "/" {
			return granted
		}
		strict = strict && name != home
	}
}

func (a attempt) othersCanWrite(info fs.FileInfo) bool {
	const byGroup, byAll = 0o020, 0o002
	st := info.Sys().(*syscall.Stat_t)
	// Debian's sshd allows group write access if the user is the group's only member.
	groupIsUser := int(st.Gid) == a.user.Gid && a.user.ownGroup && hasContent(a.sys, "/etc/debian_version")
	return st.Uid != 0 && int(st.Uid) != a.user.Uid || st.Mode&byAll != 0 || st.Mode&byGroup != 0 && !groupIsUser
}
