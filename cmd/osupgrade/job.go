package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/fleet/job"
	"github.com/osupgrade/osupgrade/internal/flow"
	clusterduty "github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func (a *app) jobCommand() *cobra.Command {
	var (
		request        job.Request
		place          jobPlace
		terminationLog string
	)
	cmd := &cobra.Command{
		Use:   "job [IMAGE]",
		Short: "Upgrade and reboot the node that this Kubernetes pod runs on",
		Long: `Upgrade and reboot the node that this Kubernetes pod runs on.

The image is the argument, else $METADATA_UPGRADEIMAGE, else the repository that
the node tracks. An image with no tag takes the Plan's version. The work runs on
the host, with its configuration. The FILE of a flag is a path on the host, but
--authfile, --key and --policy may also name a Secret that the pod has mounted.

It exits 6 until the node has rebooted. The next run waits for the confirmation
and exits 0, or exits 5 if the node fell back. A refused image exits 3.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				request.Image = args[0]
			}
			request.Flags = settingFlags(cmd.Flags())
			reply := askHost(cmd.Context(), request, place)
			if err := reply.Terminate(terminationLog); err != nil {
				logrus.Warnf("the pod gets no termination message: %v", err)
			}
			if reply.Exit == 0 || a.json && reply.Result.Outcome != "" {
				return errors.Join(reply.Err(), answer(a, reply.Result, display.Result(reply.Result)))
			}
			return reply.Err()
		},
	}
	flags := a.pulling(cmd).Flags()
	flags.StringVar(&place.hostRoot, "host-root", "/host", "the `DIR` at which the host's / is mounted")
	flags.BoolVar(&request.StageOnly, "stage-only", false, "exit 0 once the image is written and verified: for a Plan's prepare step")
	flags.StringVar(&place.after, "after", "", "first wait until this `PLAN` has completed the same version")
	flags.BoolVar(&place.drain, "drain", false, "drain the node if it has to reboot, and uncordon it once the image is confirmed")
	flags.BoolVar(&place.drainOptions.Force, "drain-force", false, "with --drain, also evict pods that no controller will replace")
	flags.StringVar(&place.drainOptions.PodSelector, "drain-selector", "", "with --drain, evict only the pods that match this label `SELECTOR`")
	flags.StringVar(&request.ID, "request", "", "resolve the tag once for this `NAME` (default: the Plan and its hash, else $OSUPGRADE_JOB_UID)")
	flags.BoolVar(&request.AllowDowngrade, "allow-downgrade", false, "accept an older version")
	flags.BoolVar(&request.Retry, "retry", false, "give an image that failed here one more trial for this request")
	flags.StringVar(&terminationLog, "termination-log", "/dev/termination-log", "write the result to this `FILE` of the pod, if it exists")
	return cmd
}

// jobPlace holds the flags that the pod acts on itself. The others are sent to the host.
type jobPlace struct {
	hostRoot, after string
	drain           bool
	drainOptions    reboot.DrainOptions
}

func askHost(ctx context.Context, request job.Request, place jobPlace) job.Answer {
	env := job.ReadEnvironment(os.Getenv)
	request, err := env.Complete(request)
	if err != nil {
		return job.Failure(err)
	}
	host, err := job.FindHost(place.hostRoot)
	if err == nil && place.after != "" {
		err = awaitPlan(ctx, env, place.after)
	}
	if err != nil {
		return job.Failure(err)
	}
	ask := func(r job.Request) job.Answer { return host.Ask(ctx, r, os.Stderr) }
	if !place.drain || request.StageOnly {
		answer := ask(request)
		if answer.Back {
			job.EndFailedTurn(ctx, env.Node)
		}
		return answer
	}
	drain, err := job.DrainOfPod(env.Node, place.drainOptions)
	if err != nil {
		return job.Failure(err)
	}
	return drain.Around(ctx, request, ask)
}

func awaitPlan(ctx context.Context, env job.Environment, name string) error {
	if name == env.Plan {
		return fault.Usage.Errorf(reason.Usage, "the Plan %s would wait for itself: correct --after", name)
	}
	plans, err := job.PlansOfPod()
	if err != nil {
		return err
	}
	return plans.Await(ctx, name, env.Version)
}

// settingFlags collects the flags that were given and that the host's worker accepts too.
func settingFlags(flags *pflag.FlagSet) map[string][]string {
	given := map[string][]string{}
	for _, name := range []string{"config", "tls-verify", "key", "policy", "authfile", "limit-rate", "workers", "low-memory", "verbose"} {
		if f := flags.Lookup(name); f.Changed {
			given[name] = []string{f.Value.String()}
			if list, ok := f.Value.(pflag.SliceValue); ok {
				given[name] = list.GetSlice()
			}
		}
	}
	return given
}

// workerCommand is the host's side of the job, which the pod starts in a unit.
func (a *app) workerCommand() *cobra.Command {
	return a.pulling(&cobra.Command{
		Use:    job.WorkerCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := deployment.Booted(); err != nil {
				return err
			}
			// The work must continue if the pod is evicted and its pipe closes.
			signal.Ignore(syscall.SIGPIPE)
			pod, request, err := job.Accept(os.Stdin, os.Stdout)
			logrus.SetOutput(io.MultiWriter(pod, os.Stderr))
			var reply job.Answer
			if err == nil {
				reply = a.serve(cmd.Context(), pod, request)
			} else {
				reply = job.Failure(err)
			}
			pod.Answer(reply)
			// The unit succeeds even if the upgrade failed: the pod reports that.
			logrus.SetOutput(os.Stderr)
			logrus.Infof("exit %d: %s", reply.Exit, reply.Result.Message)
			return nil
		},
	})
}

func (a *app) serve(ctx context.Context, pod *job.Pod, request job.Request) job.Answer {
	// The directory is in memory, and only root can enter it.
	files, err := scratch.NewDirectory(live.Dir, scratch.Pod)
	if err != nil {
		return job.Failure(err)
	}
	defer func() { _ = files.Remove() }()
	if err := request.UnpackFiles(files.Path); err != nil {
		return job.Failure(err)
	}
	if err := a.setFlags(request.Flags); err != nil {
		return job.Failure(err)
	}
	return a.worker().Serve(ctx, pod, request)
}

func (a *app) setFlags(flags map[string][]string) error {
	for name, values := range flags {
		for _, value := range values {
			if err := a.command.Flags().Set(name, value); err != nil {
				return job.TooOld(err.Error())
			}
		}
	}
	if a.verbose {
		logrus.SetLevel(logrus.DebugLevel)
	}
	return nil
}

func (a *app) worker() *job.Worker {
	n := flow.Booted(a.config)
	n.Progress = flow.LogProgress(5 * time.Second)
	return &job.Worker{
		Node:   n,
		Config: func() (config.Config, error) { return a.config("") },
		Reboot: reboot.Now, Records: machine.BootedRecords, Run: live.Dir, BusyTimeout: 15 * time.Second,
		Starting: clusterduty.Local().Starting,
	}
}
