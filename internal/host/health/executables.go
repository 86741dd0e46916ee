package health

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/executable"
)

// pipeDelay is how long a check's children may keep its output open after it has exited.
const pipeDelay = time.Second

// executables makes a check of each executable in the directories.
func executables(dirs ...string) (checks []Check) {
	paths, err := executable.List(dirs...)
	if err != nil {
		checks = append(checks, Check{Name: filepath.Base(dirs[0]), Run: func(context.Context) error { return err }})
	}
	for _, path := range paths {
		checks = append(checks, Check{Name: filepath.Base(path), Run: func(ctx context.Context) error { return execute(ctx, path) }})
	}
	return checks
}

func execute(ctx context.Context, path string) error {
	var output tail
	cmd := exec.CommandContext(ctx, path)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeDelay

	err := cmd.Run()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		err = errNoAnswer
	case executable.IsNodesFault(err):
		return nodeFault(executable.Explain(err))
	default:
		err = executable.Explain(err)
	}
	if printed := strings.TrimSpace(string(output)); printed != "" {
		return fmt.Errorf("%s (%w)", printed, err)
	}
	return err
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-outputLimit):]
	return len(p), nil
}
