package health

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// pipeDelay is how long a check's children may hold its output open after it.
const pipeDelay = time.Second

// executables makes a check of each executable, in order of name. A later
// directory's file replaces an earlier one's, so one that is not executable, or
// a link to /dev/null, turns a check off.
func executables(dirs ...string) []Check {
	var checks []Check
	paths := map[string]string{}
	for _, dir := range dirs {
		list, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			checks = append(checks, Check{filepath.Base(dir), func(context.Context) error { return err }})
		}
		for _, item := range list {
			if !strings.HasPrefix(item.Name(), ".") {
				paths[item.Name()] = filepath.Join(dir, item.Name())
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		// A link to a program that this image lacks stays in, and fails.
		if info, err := os.Stat(paths[name]); err == nil && (!info.Mode().IsRegular() || info.Mode()&0o111 == 0) {
			continue
		}
		checks = append(checks, Check{name, func(ctx context.Context) error { return execute(ctx, paths[name]) }})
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
	case errors.Is(err, syscall.ENOEXEC):
		err = fmt.Errorf("%w: a script needs a #! line", err)
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%w: the file or its #! interpreter is missing, or it has CRLF line ends", err)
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
