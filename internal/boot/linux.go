package boot

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
)

// linux is the real Kernel and Mounter. Like all in this file, it is only for Dispatch.
type linux struct{}

func (linux) Mount(source, dir, kind string, flags uintptr, options string) error {
	return mount(source, dir, kind, flags, options)
}

func (linux) Unmount(dir string, flags int) error { return unix.Unmount(dir, flags) }
func (linux) MakeMountPoint(dir string) error     { return os.MkdirAll(dir, 0o755) }
func (linux) Hostname() (string, error)           { return os.Hostname() }
func (linux) SetHostname(name string) error       { return unix.Sethostname([]byte(name)) }
func (linux) Run(cmd *exec.Cmd) error             { return cmd.Run() }

func (linux) StartGuard() (pid int, deadlines io.Writer, err error) {
	stdin, toGuard, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer stdin.Close()
	pid, err = syscall.ForkExec(self, []string{live.GuardName},
		&syscall.ProcAttr{Dir: "/", Files: []uintptr{stdin.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true}})
	return pid, toGuard, err
}

func mount(source, dir, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, dir, kind, flags, options); err != nil {
		return &os.PathError{Op: "mount", Path: dir, Err: err}
	}
	return nil
}

// mountKernelFilesystems adds those that the initramfs did not hand over.
func mountKernelFilesystems() (err error) {
	var root unix.Stat_t
	if err := unix.Stat("/", &root); err != nil {
		return err
	}
	for _, m := range []struct{ dir, kind, options string }{
		{"/proc", "proc", ""}, {"/sys", "sysfs", ""}, {"/dev", "devtmpfs", "mode=755"}, {"/run", "tmpfs", "mode=755,size=20%"},
	} {
		var st unix.Stat_t
		if unix.Stat(m.dir, &st) == nil && st.Dev == root.Dev {
			err = errors.Join(err, mount(m.kind, m.dir, m.kind, unix.MS_NOSUID, m.options))
		}
	}
	return err
}

func execSystemd() {
	passCredentialsOn()
	info, _ := deployment.Read("/") // Prepare has reported the error, and the usual paths follow
	for _, init := range []string{info.Init, "usr/lib/systemd/systemd", "lib/systemd/systemd", "sbin/init"} {
		if init != "" {
			path := filepath.Join("/", init)
			// Our arguments are the words that the kernel did not know, such as "single".
			logrus.Errorf("start %s: %v", path, syscall.Exec(path, append([]string{path}, os.Args[1:]...), os.Environ()))
		}
	}
	os.Exit(1)
}

// passCredentialsOn tells systemd where the initramfs has put the firmware's credentials.
// The systemd in the initramfs sets these variables only if it starts another systemd.
func passCredentialsOn() {
	for name, dir := range map[string]string{
		"CREDENTIALS_DIRECTORY": "/run/credentials/@system", "ENCRYPTED_CREDENTIALS_DIRECTORY": "/run/credentials/@encrypted",
	} {
		if found, _ := os.ReadDir(dir); len(found) > 0 && os.Getenv(name) == "" {
			warn("pass the credentials on", os.Setenv(name, dir))
		}
	}
}

// askSystemdToReboot sends SIGRTMIN+5, which works without D-Bus.
func askSystemdToReboot() error { return syscall.Kill(1, syscall.Signal(39)) }

// rebootWithin gives systemd that long for an orderly reboot, and then forces one.
func rebootWithin(patience time.Duration) {
	warn("ask systemd to reboot", askSystemdToReboot())
	time.Sleep(patience)
	forceReboot()
}

// forceReboot flushes the disks, unless that hangs, and reboots without stopping anything.
func forceReboot() {
	synced := make(chan struct{})
	go func() {
		unix.Sync()
		close(synced)
	}()
	select {
	case <-synced:
	case <-time.After(15 * time.Second):
	}
	logrus.Errorf("reboot: %v", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
	os.Exit(1)
}
