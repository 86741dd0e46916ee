// Package boot is a deployment's init. It runs before systemd, which has
// to find /etc and /var in place when it starts.
//
// A trial that cannot be set up is given up. A good deployment boots whatever
// happens, if need be with its state in memory.
package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/live/lockup"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

const self = "/" + deployment.Binary

var node = flow.Booted(config.Overrides{}.Load)

// Dispatch does not return if this process is a node's init, a trial's guard, a unit that init
// has written, or the end of an undo.
func Dispatch() {
	switch tree := inTree.FindStringSubmatch(os.Args[0]); {
	case os.Getpid() == 1 && os.Args[0] == adopted.ShutdownProgram && len(os.Args) > 1:
		logToConsole()
		finishUndo(os.Args[1])
	case os.Getpid() == 1 && (os.Args[0] == self || tree != nil):
		logToConsole()
		if tree != nil {
			if err := enterTree(tree[1]); err != nil {
				// The kernel panics, which on a trial is the fallback.
				logrus.Fatalf("make %s the root: %v", tree[1], err)
			}
		}
		b := &boot{data: live.Data}
		b.prepare(context.Background())
		b.execSystemd()
	case os.Args[0] == live.GuardName:
		logToConsole()
		guard(context.Background())
		os.Exit(0)
	case os.Args[0] == emergencyName:
		logToConsole()
		endEmergency(context.Background())
		os.Exit(0)
	case os.Args[0] == resetName:
		runUnit(judgeReset)
	case os.Args[0] == hooksName && len(os.Args) == 2:
		runUnit(func(ctx context.Context) error { return node.RunHooks(ctx, state.HookStage(os.Args[1])) })
	}
}

type boot struct {
	deployment.Boot
	info  deployment.Info
	data  persist.Dir
	facts live.Facts
	// changes is what the node has changed, or nil if this boot has merged nothing.
	changes []api.Change
	// shared lists the shared directories, once they are mounted.
	shared []deployment.Persistent
	// planned is where systemd will mount something.
	planned mountPoints
	labels  labels
	// toGuard takes the trial's deadline. It is nil with no guard.
	toGuard *os.File
}

func (b *boot) prepare(ctx context.Context) {
	// The death of init is a kernel panic. On a trial that is the fallback.
	defer func() {
		if bug := recover(); bug != nil && b.Trial {
			panic(bug)
		} else if bug != nil {
			logrus.Errorf("booting on after a bug: %v\n%s", bug, debug.Stack())
		}
	}()
	syscall.Umask(0o022)
	warn("the kernel's filesystems", mountKernelFilesystems())
	var err error
	if b.Boot, err = deployment.Booted(); err != nil {
		logrus.Error(err)
		return
	}
	warn(live.Dir, errors.Join(os.MkdirAll(live.Boot, 0o755), os.MkdirAll(live.Data, 0o700)))
	warn("the initramfs, which any user can read", coverExposed("/", live.Dir+"/covered"))
	if b.Trial {
		if err := b.startGuard(); err != nil {
			b.abandon(ctx, state.NoBoot, err)
		}
		b.setDeadline(config.Default())
	}
	if err := b.identify(); err != nil && b.Trial {
		b.abandon(ctx, state.NoBoot, err)
	} else {
		warn("the deployment's description", err)
	}

	if err := b.mountState(ctx); err != nil && b.Trial {
		b.abandon(ctx, state.NodeFault, err)
	} else if err != nil {
		b.degrade(ctx, err)
	}

	phase, err := node.Started(ctx, b.changes)
	warn("the node's records", err)
	if b.Trial && phase == state.Failed {
		b.abandon(ctx, state.NoBoot, errors.New("it has failed before"))
	}
	onTrial := phase == state.Trial || phase == "" && b.Trial
	b.setDeadline(b.config())
	if err := b.runStages(ctx); err != nil {
		b.abandon(ctx, state.Checks, err)
	}
	done := b.rebuildPolicy(ctx)
	warn("/tmp", b.releaseTmp())
	if err := b.finishLabels(ctx); err != nil && b.Trial {
		b.abandon(ctx, state.NodeFault, fmt.Errorf("label the node's files: %w", err))
	} else {
		warn("the SELinux labels", err)
	}
	// The time that those took is not the health checks'.
	b.setDeadline(b.config())
	warn("the kernel's lock-up settings", b.panicOnLockup(onTrial))
	warn("kdump's arguments", hideGuardFromKdump())
	warn("the units", installUnits(onTrial))
	if err := b.installHooks(ctx, onTrial); err != nil && b.Trial {
		b.abandon(ctx, state.NodeFault, fmt.Errorf("prepare the hooks: %w", err))
	} else {
		warn("the hooks", err)
	}
	warn("the generated files", installRegenerate(b.data.EtcOf(b.ID), done))
}

// panicOnLockup lasts until the confirmation. GRUB may have taken a deployment for a trial that is one no longer.
func (b *boot) panicOnLockup(onTrial bool) error {
	if !onTrial && !b.Trial {
		return nil
	}
	if err := lockup.Booted.Begin(b.info.LockupSettings("/")); err != nil || onTrial {
		return err
	}
	return lockup.Booted.End()
}

func (b *boot) identify() (err error) {
	b.info, err = deployment.Read("/")
	if err == nil && b.info.ID != b.ID {
		return fmt.Errorf("GRUB started deployment %d, but the root filesystem is deployment %d: is a clone of the disk attached?", b.ID, b.info.ID)
	}
	b.info.ID = b.ID
	return err
}

// config is for the deadline alone. A trial with a broken configuration fails a
// health check, within the time that the system before it allowed.
func (b *boot) config() config.Config {
	c, err := config.Load(config.Source{})
	if err != nil {
		warn("the configuration", err)
		c, err = config.Load(config.Source{Etc: b.data.Etc(b.info.Parent)})
	}
	if err != nil {
		return config.Default()
	}
	return c
}

func (b *boot) setDeadline(c config.Config) {
	b.facts.Deadline = int((live.Uptime() + c.Health.Timeout).Seconds())
	warn("the facts of this boot", b.facts.Save())
	if b.toGuard != nil {
		fmt.Fprintln(b.toGuard, b.facts.Deadline)
	}
}

// abandon reboots. If the failure cannot be recorded, the tries bound the trial.
func (b *boot) abandon(ctx context.Context, reason state.Reason, cause error) {
	logrus.Errorf("giving up the trial of deployment %d (%s): %v", b.ID, reason, cause)
	_, err := node.FailTrial(ctx, state.Failure{Reason: reason, Message: cause.Error(), Output: fault.Output(cause)})
	warn("the node's records", err)
	forceReboot()
}

func (b *boot) execSystemd() {
	passCredentialsOn()
	// Arguments are what the kernel did not know, such as "single".
	for _, init := range []string{b.info.Init, "usr/lib/systemd/systemd", "lib/systemd/systemd", "sbin/init"} {
		if init != "" {
			path := filepath.Join("/", init)
			logrus.Errorf("start %s: %v", path, syscall.Exec(path, append([]string{path}, os.Args[1:]...), os.Environ()))
		}
	}
	os.Exit(1)
}

// passCredentialsOn tells systemd where the one in the initramfs has put the
// firmware's credentials. That one tells only another systemd.
func passCredentialsOn() {
	for name, dir := range map[string]string{
		"CREDENTIALS_DIRECTORY": "/run/credentials/@system", "ENCRYPTED_CREDENTIALS_DIRECTORY": "/run/credentials/@encrypted",
	} {
		if found, _ := os.ReadDir(dir); len(found) > 0 && os.Getenv(name) == "" {
			warn("the credentials", os.Setenv(name, dir))
		}
	}
}

func warn(what string, err error) {
	if err != nil {
		logrus.Warnf("%s: %v", what, err)
	}
}
