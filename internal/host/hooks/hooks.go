// Package hooks finds and runs the programs that an image or an operator has for the stages of an upgrade.
package hooks

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/executable"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Hook is one executable.
type Hook struct {
	Stage state.HookStage
	Path  string
}

// Name is unique within a stage.
func (h Hook) Name() string { return filepath.Base(h.Path) }

// Find lists a stage's hooks in the system at root, in the order in which they run.
func Find(root string, stage state.HookStage) (hooks []Hook, err error) {
	dir := "osupgrade/hooks/" + string(stage) + ".d"
	paths, err := executable.List(filepath.Join(root, "usr/lib", dir), filepath.Join(root, "etc", dir))
	if err != nil {
		return nil, &Failure{Name: string(stage) + ".d", Cause: err}
	}
	for _, path := range paths {
		hooks = append(hooks, Hook{stage, path})
	}
	return hooks, nil
}

// Failure is a hook that did not succeed, with its last lines.
type Failure struct {
	// Name includes the stage, as in first-boot.d/10-migrate.
	Name   string
	Cause  error
	Output string
}

// Summary describes the failure without the hook's output, which may hold a secret.
func (f *Failure) Summary() string { return fmt.Sprintf("the hook %s failed: %v", f.Name, f.Cause) }

func (f *Failure) Error() string { return f.Summary() }

// Printed returns the hook's output, for fault.Output.
func (f *Failure) Printed() string { return f.Output }

// pipeDelay is how long a hook's children may keep its output open after it has exited.
const pipeDelay = time.Second

// Run runs the hook, and kills it with its children at the deadline. Once it has succeeded,
// what it wrote is on the disk. Unless ctx has ended, an error is a *Failure.
func (h Hook) Run(ctx context.Context, upgrade state.Upgrade, deadline time.Time) error {
	limited, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	name, limit := string(h.Stage)+".d/"+h.Name(), max(0, time.Until(deadline).Round(time.Second))
	out := &output{log: journalLog(name)}
	cmd := exec.CommandContext(limited, h.Path)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", h.environment(upgrade, limit), out, out
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeDelay
	// Kill the hook if osupgrade is killed, or it could still be running when the next run starts it again.
	// The kernel sends Pdeathsig when the starting thread ends, so lock this goroutine to its thread.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread()
	err := cmd.Run()
	runtime.UnlockOSThread()

	switch lastLines := out.end(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		unix.Sync()
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case limited.Err() != nil:
		return &Failure{name, fmt.Errorf("it did not finish in the %s that were left of health.timeout", limit), lastLines}
	default:
		return &Failure{name, executable.Explain(err), lastLines}
	}
}

// environment is the same whether a person, the agent or a boot runs the hook.
func (h Hook) environment(u state.Upgrade, limit time.Duration) []string {
	env := []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root",
		"OSUPGRADE_STAGE=" + string(h.Stage), fmt.Sprintf("OSUPGRADE_TIME_LIMIT=%.0f", limit.Seconds()),
	}
	if h.Stage == state.FirstBoot {
		env = append(env, "OSUPGRADE_MIGRATED="+live.MigratedFile(u.To.ID))
	}
	for i, end := range []state.End{u.From, u.To} {
		prefix := []string{"OSUPGRADE_FROM_", "OSUPGRADE_TO_"}[i]
		env = append(env, prefix+"VERSION="+text.Line(end.Version), prefix+"DIGEST="+end.Digest, fmt.Sprint(prefix, "DEPLOYMENT=", end.ID))
	}
	return env
}
