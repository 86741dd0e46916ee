// Command osupgrade upgrades an immutable operating system from a container
// image, and falls back when the new one does not boot.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/umask"
	"github.com/osupgrade/osupgrade/internal/boot"
)

func main() {
	boot.Dispatch()
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	umask.Save()
	keepHeapTight()
	releaseStartupPages()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// Let a second signal kill the process. That is safe at any point.
	context.AfterFunc(ctx, stop)

	a := &app{progress: display.NewProgress(os.Stderr)}
	logrus.SetOutput(a.progress)
	logrus.SetFormatter(logFormat{})
	root := a.rootCommand()
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	a.progress.Stop()
	switch {
	case err == nil:
		return a.exitCode
	case !a.started:
		// A caller that asked for JSON gets JSON, even if its flags do not parse.
		a.json = a.json || wantsJSON(args)
		err = fault.Usage.Errorf(reason.Usage, "%w; see osupgrade --help", err)
	case ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))):
		err = fault.Failed.Errorf(reason.Interrupted, "interrupted: the node is as safe as before: run the same command again to continue")
	}
	// A hook's output may hold secrets. It is safe to print here, because only root can run hooks.
	if output := fault.Output(err); output != "" {
		err = fmt.Errorf("%w, and ended with:\n%s", err, output)
	}
	return a.fail(err)
}
