package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/osupgrade/osupgrade/pkg/node"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/remedy"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// app holds the flags that several commands share.
type app struct {
	json, verbose                bool
	configFile, policy, authFile string
	keys                         []string
	tlsVerify                    bool
	disk, binary                 string
	limitRate                    size
	workers                      int
	lowMemory                    bool

	// command is the subcommand that is running. started is set once its flags and arguments are accepted.
	command  *cobra.Command
	started  bool
	answered bool
	exitCode int      // of a command that succeeds
	answerTo *os.File // if stdout carries something else
	progress *display.Progress
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "osupgrade",
		Short: "Upgrade an immutable OS from a container image, and fall back when it does not boot",
		Long: `Upgrade an immutable OS from a container image, and fall back when it does not boot.

IMAGE is registry/repo:tag, repo@sha256:..., docker://..., oci:DIR:TAG,
oci-archive:FILE or docker-archive:FILE.

Exit codes: 0 done, 1 failed, 2 wrong usage or configuration, 3 image refused,
4 try later, 5 the image failed here before, 6 (job) the reboot is still to come,
100 (check) there is an upgrade.`,
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, args []string) error {
			// A completion request holds a half-typed line, which may end in an empty argument.
			if cmd.Name() == cobra.ShellCompRequestCmd {
				return nil
			}
			if err := cmd.ValidateRequiredFlags(); err != nil {
				return err
			}
			if err := cmd.ValidateFlagGroups(); err != nil {
				return err
			}
			// Refuse empty values, as from an unset shell variable. They would aim the command at this machine, or turn off
			// signature checks.
			for flag, empty := range map[string]bool{
				"disk": a.disk == "", "config": a.configFile == "", "policy": a.policy == "", "key": slices.Contains(a.keys, ""),
			} {
				if empty && cmd.Flags().Changed(flag) {
					return fmt.Errorf("--%s is empty", flag)
				}
			}
			// An empty value here would publish a delta that was meant for a file, or export the whole image.
			for _, name := range []string{"output", "from"} {
				if flag := cmd.Flag(name); flag != nil && flag.Changed && flag.Value.String() == "" {
					return fmt.Errorf("--%s is empty", name)
				}
			}
			if slices.Contains(args, "") {
				return errors.New("an argument is empty")
			}
			if a.workers < 0 {
				return fmt.Errorf("--workers is %d, and must be 0 or more", a.workers)
			}
			if a.verbose {
				logrus.SetLevel(logrus.DebugLevel)
			}
			a.command, a.started = cmd, true
			display.Remedies = remedy.Finder{Root: cmd.Root(), Disk: a.disk}
			return nil
		},
	}
	flags := root.PersistentFlags()
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "log more")
	flags.StringVar(&a.configFile, "config", "", "read this `FILE` in place of /etc/osupgrade/config.yaml and config.d")
	flags.BoolVar(&a.tlsVerify, "tls-verify", true, "require HTTPS and a valid certificate")
	flags.StringArrayVar(&a.keys, "key", nil, "require a cosign signature by the public key in `FILE` (repeatable; one must match)")
	flags.StringVar(&a.policy, "policy", "", "use this containers-policy.json `FILE`")
	flags.StringVar(&a.authFile, "authfile", "", "take registry credentials from this `FILE`")
	root.AddCommand(
		a.inspectCommand(), a.extractCommand(), a.exportCommand(), a.deltaCommand(), a.installCommand(), a.adoptCommand(),
		a.checkCommand(), a.upgradeCommand(), a.confirmCommand(), a.rollbackCommand(), a.pruneCommand(),
		a.statusCommand(), a.historyCommand(), a.versionCommand(),
		a.diffCommand(), a.restoreCommand(), a.resetCommand(), a.verifyCommand(), a.doctorCommand(), a.repairCommand(), a.overlayCommand(),
		a.rebootCommand(), a.agentCommand(), a.configCommand(), a.fleetCommand(),
		a.jobCommand(), a.workerCommand(), manualCommand(),
	)
	a.addCompletions(root)
	return root
}

// offline adds --disk.
func (a *app) offline(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.disk, "disk", "", "act on this block device or image `FILE`, not on the running system")
	return cmd
}

// pulling adds the flags of a command that reads an image's layers.
func (a *app) pulling(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Var(&a.limitRate, "limit-rate", "download at most this many bytes a second, such as 10M")
	cmd.Flags().IntVar(&a.workers, "workers", 0, "use `N` cores (default: all that the cgroup allows)")
	cmd.Flags().BoolVar(&a.lowMemory, "low-memory", false, "trade speed for a smaller memory budget")
	return cmd
}

// settings collects the flags that override the configuration.
func (a *app) settings() node.Settings {
	return node.Settings{
		ConfigFile: a.configFile, Keys: a.keys, Policy: a.policy, AuthFile: given(a, "authfile", a.authFile), TLSVerify: given(a, "tls-verify", a.tlsVerify),
		LimitRate: given(a, "limit-rate", int64(a.limitRate)), Workers: given(a, "workers", a.workers), LowMemory: given(a, "low-memory", a.lowMemory),
	}
}

func given[T any](a *app, flag string, value T) *T {
	if a.command.Flags().Changed(flag) {
		return &value
	}
	return nil
}

// config loads the configuration, with the directory etc in place of /etc. Flags override the files.
func (a *app) config(etc string) (config.Config, error) {
	return config.Overrides(a.settings()).Load(etc)
}

func (a *app) node() *node.Node {
	o := node.Options{Settings: a.settings(), Binary: cmp.Or(a.binary, deployment.Self), Progress: a.progress.Update}
	if a.disk != "" {
		return node.OpenDisk(a.disk, o)
	}
	return node.Open(o)
}

// size is a flag that takes bytes with a unit.
type size int64

func (s *size) Type() string   { return "SIZE" }
func (s *size) String() string { return fmt.Sprint(int64(*s)) }

func (s *size) Set(value string) error {
	n, err := config.ParseSize(value)
	*s = size(n)
	return err
}
