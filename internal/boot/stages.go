package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
)

const (
	stagesLog = live.Dir + "/stages.log"
	// A good deployment has to boot even if a stage hangs.
	stageLimit = 10 * time.Minute
)

// runStages does what the family's initramfs would have done between mounting and systemd.
// It fails a trial only if the stages worked at the boot before.
func (b *boot) runStages(ctx context.Context) error {
	f := family.Named(b.info.Family)
	if f.Stages == nil {
		return nil
	}
	settings, notesErr := b.openSettings()
	warn("repair the host name", settings.repairHostName())
	warn("keep the image's stages from replacing the node's settings", b.trimStages(f, settings.isOwn))
	// Notes that cannot be read are not replaced.
	if notesErr == nil {
		notesErr = settings.save()
	}
	// Elemental sets a password under a lock in /var/lock, which links here. Not every initramfs makes the directory.
	err := os.MkdirAll(b.root.path("/run/lock"), 0o755)
	for _, flag := range f.Flags {
		err = errors.Join(err, writeFile(b.root.path(flag), "1"))
	}
	for _, command := range f.Stages {
		err = errors.Join(err, b.run(ctx, command))
	}
	if notesErr == nil {
		notesErr = settings.finish()
	}
	warn("note what the stages have written", notesErr)
	if err != nil {
		err = fmt.Errorf("%w; its output is in %s", err, stagesLog)
		if b.trial && !persist.StagesFailed(b.data) {
			return fault.WithOutput(err, b.endOfLog())
		}
		b.facts.Stages = err.Error()
	}
	warn("the configuration stages", errors.Join(err, persist.NoteStages(b.data, err != nil)))
	return nil
}

// run runs one of the image's programs, with its output in stagesLog.
func (b *boot) run(ctx context.Context, command []string) error {
	// With a pipe, a daemon that the stage starts would hold the boot up.
	log, err := os.OpenFile(b.root.path(stagesLog), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	ctx, cancel := context.WithTimeout(ctx, stageLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	// systemctl is to work on the files, since systemd does not run yet.
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "SYSTEMD_OFFLINE=1"}
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", log, log, &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := b.kernel.Run(cmd); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(command, " "), errors.Join(ctx.Err(), err))
	}
	return nil
}

func (b *boot) endOfLog() string {
	log, _ := os.ReadFile(b.root.path(stagesLog))
	return strings.TrimSpace(string(log[max(0, len(log)-300):]))
}
