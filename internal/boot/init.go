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
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/live/lockup"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Init prepares a deployment for systemd. It can neither reboot nor start systemd: its caller does that.
type Init struct {
	// Root is the deployment's tree, with /proc, /sys and /run in place. Init reads the kernel's
	// command line and writes its settings through Root's /proc.
	Root    string
	Node    *flow.Node
	Disk    Disk
	Mounter Mounter
	Kernel  Kernel
}

// Disk holds the node's records and its state.
type Disk interface {
	// Mount checks and mounts both. It fails if the data cannot be used, and the records may be mounted even then.
	Mount(ctx context.Context, bootDir, dataDir string) error
}

// Mounter changes the mounts below the root. Mount and Unmount are mount(2) and umount2(2).
type Mounter interface {
	MakeMountPoint(dir string) error
	Mount(source, dir, kind string, flags uintptr, options string) error
	Unmount(dir string, flags int) error
}

// Kernel is what init needs that is neither a file nor a mount.
type Kernel interface {
	Hostname() (string, error)
	SetHostname(string) error
	// Run runs one of the image's programs to its end.
	Run(*exec.Cmd) error
	// StartGuard starts a process that outlives init and runs Guard.Watch, on what is written to deadlines.
	StartGuard() (pid int, deadlines io.Writer, err error)
}

// boot is one run of Init.
type boot struct {
	root    root
	node    *flow.Node
	disk    Disk
	mounter Mounter
	kernel  Kernel

	id int
	// trial is what GRUB said. The records may know better: see setUp.
	trial bool
	info  deployment.Info
	data  persist.Dir
	facts live.Facts
	// changes is what the node has changed, or nil if this boot has merged nothing.
	changes []api.Change
	// shared lists the shared directories, once they are mounted.
	shared []deployment.Persistent
	// planned is where systemd will mount something.
	planned mountPoints
	labels  labelling
	// toGuard takes the trial's deadline.
	toGuard io.Writer
}

// root is the directory that the booting system knows as "/".
type root string

func (r root) path(name string) string { return filepath.Join(string(r), name) }

// Prepare mounts the node's state and writes the units. It fails only when it has given up a
// trial, and the caller must then reboot. It logs all that goes wrong, that failure too.
func (i Init) Prepare(ctx context.Context) error {
	booted, err := deployment.BootedAt(i.Root)
	if err != nil {
		logrus.Error(err)
		return nil
	}
	b := &boot{root: root(i.Root), node: i.Node, disk: i.Disk, mounter: i.Mounter, kernel: i.Kernel, id: booted.ID, trial: booted.Trial, toGuard: io.Discard}
	b.data = persist.Dir(b.root.path(live.Data))
	failed := b.setUp(ctx)
	if failed == nil {
		return nil
	}
	logrus.Errorf("giving up the trial of deployment %d (%s): %v", b.id, failed.reason, failed.cause)
	// If the failure cannot be recorded, the trial still ends when GRUB has used up its tries.
	_, err = b.node.FailTrial(ctx, state.Failure{Reason: failed.reason, Message: failed.cause.Error(), Output: fault.Output(failed.cause)})
	warn("record the trial's failure", err)
	return failed.cause
}

// trialFailure says why a trial is given up.
type trialFailure struct {
	reason state.Reason
	cause  error
}

// setUp has the order of the steps.
func (b *boot) setUp(ctx context.Context) *trialFailure {
	warn("make "+live.Dir, errors.Join(os.MkdirAll(b.root.path(live.Boot), 0o755), os.MkdirAll(string(b.data), 0o700)))
	warn("hide the initramfs from other users", b.coverExposed())
	if b.trial {
		if err := b.startGuard(); err != nil {
			return &trialFailure{state.NoBoot, err}
		}
		b.setDeadline(config.Default())
	}
	if failed := b.failTrialOrWarn(state.NoBoot, b.identify()); failed != nil {
		return failed
	}
	if err := b.mountState(ctx); err != nil && b.trial {
		return &trialFailure{state.NodeFault, err}
	} else if err != nil {
		b.degrade(ctx, err)
	}

	phase, err := b.node.Started(ctx, b.changes)
	warn("record this boot", err)
	if b.trial && phase == state.Failed {
		return &trialFailure{state.NoBoot, errors.New("it has failed before")}
	}
	onTrial := phase == state.Trial || phase == "" && b.trial
	b.setDeadline(b.config())
	if err := b.runStages(ctx); err != nil {
		return &trialFailure{state.Checks, err}
	}
	regenerated := b.rebuildPolicy(ctx)
	warn("unmount /tmp", b.releaseTmp())
	if failed := b.failTrialOrWarn(state.NodeFault, wrap("label the node's files", b.finishLabels(ctx))); failed != nil {
		return failed
	}
	// The health checks get their whole timeout, however long the stages and the labels took.
	b.setDeadline(b.config())
	warn("set the kernel's lock-up settings", b.panicOnLockup(onTrial))
	warn("set kdump's arguments", b.root.hideGuardFromKdump())
	warn("install the units", b.root.installUnits(onTrial))
	if failed := b.failTrialOrWarn(state.NodeFault, wrap("prepare the hooks", b.installHooks(ctx, onTrial))); failed != nil {
		return failed
	}
	warn("install the unit that regenerates files", b.installRegenerate(regenerated))
	return nil
}

// failTrialOrWarn is for an error that a good deployment boots in spite of.
func (b *boot) failTrialOrWarn(reason state.Reason, err error) *trialFailure {
	if err != nil && b.trial {
		return &trialFailure{reason, err}
	} else if err != nil {
		logrus.Warn(err)
	}
	return nil
}

// panicOnLockup makes a lock-up reboot the node until the confirmation. If GRUB passed a trial's
// arguments to a deployment that is on trial no longer, it puts the usual settings back at once.
func (b *boot) panicOnLockup(onTrial bool) error {
	if !onTrial && !b.trial {
		return nil
	}
	system := lockup.System(b.root)
	if err := system.Begin(b.info.LockupSettings(string(b.root))); err != nil || onTrial {
		return err
	}
	return system.End()
}

// identify reads the deployment's description, and checks that it is the one that GRUB started.
func (b *boot) identify() (err error) {
	b.info, err = deployment.Read(string(b.root))
	if err == nil && b.info.ID != b.id {
		return fmt.Errorf("GRUB started deployment %d, but the root filesystem is deployment %d: is a clone of the disk attached?", b.id, b.info.ID)
	}
	b.info.ID = b.id
	return wrap("read the deployment's description", err)
}

// config is only used for the deadline. If a trial's configuration is broken, a health
// check fails it, within the timeout that its parent had.
func (b *boot) config() config.Config {
	c, err := config.Load(config.Source{Etc: b.root.path("/etc")})
	if err != nil {
		warn("read the configuration", err)
		c, err = config.Load(config.Source{Etc: b.data.Etc(b.info.Parent)})
	}
	if err != nil {
		return config.Default()
	}
	return c
}

func (b *boot) setDeadline(c config.Config) {
	b.facts.Deadline = int((live.Uptime() + c.Health.Timeout).Seconds())
	warn("save the facts of this boot", b.facts.Save(string(b.root)))
	fmt.Fprintln(b.toGuard, b.facts.Deadline)
}

// warn logs the error of a step that the boot goes on without.
func warn(step string, err error) {
	if err != nil {
		logrus.Warnf("%s: %v", step, err)
	}
}

func wrap(step string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", step, err)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
