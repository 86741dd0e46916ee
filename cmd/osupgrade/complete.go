package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// addCompletions sets up shell completion. File names are offered only where the usage asks for a file.
func (a *app) addCompletions(root *cobra.Command) {
	isAny := func(api.Deployment) bool { return true }
	fromImage := func(d api.Deployment) bool { return !d.Old }
	isGood := func(d api.Deployment) bool { return d.State == api.StateGood }
	// A key is a command ("verify"), a flag ("--arch") or both ("rollback --to").
	known := map[string]cobra.CompletionFunc{
		"--layout":         oneOf(string(api.AB), string(api.Snapshots)),
		"--arch":           oneOf("amd64", "arm64"),
		"--sector-size":    oneOf("512", "4096"),
		"verify":           firstArgs(1, a.deployments(fromImage)),
		"diff":             ifFlag("local", a.changedPaths, firstArgs(2, a.deployments(fromImage))),
		"restore":          ifFlag("undo", firstArgs(1, a.setAside), a.changedPaths),
		"rollback --to":    a.deployments(isGood),
		"repair --boot":    a.deployments(isAny),
		"repair --use-etc": a.setAside,
		"prune --drop":     a.setAside,
		"prune --drop-etc": a.setAside,
	}
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.ValidArgsFunction = known[cmd.Name()]; cmd.ValidArgsFunction == nil && !strings.Contains(cmd.Use, "FILE") && !strings.Contains(cmd.Use, "DIR") {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		register := func(flag *pflag.Flag) {
			complete := byUsage(flag)
			for _, key := range []string{"--" + flag.Name, cmd.Name() + " --" + flag.Name} {
				if known[key] != nil {
					complete = known[key]
				}
			}
			cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag.Name, complete))
		}
		cmd.Flags().VisitAll(register)
		cmd.PersistentFlags().VisitAll(register)
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(root)
}

func oneOf(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func byUsage(flag *pflag.Flag) cobra.CompletionFunc {
	switch value, _ := pflag.UnquoteUsage(flag); value {
	case "FILE", "PATH", "PROGRAM":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case "DIR":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	return cobra.NoFileCompletions
}

func ifFlag(flag string, set, unset cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if cmd.Flags().Changed(flag) {
			return set(cmd, args, typed)
		}
		return unset(cmd, args, typed)
	}
}

func firstArgs(count int, complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= count {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

// statusToComplete returns an empty status if the node cannot be read, because completion cannot show an error.
func (a *app) statusToComplete(cmd *cobra.Command) api.Status {
	a.command = cmd
	status, _ := a.node().Status(cmd.Context())
	return status
}

func (a *app) deployments(wanted func(api.Deployment) bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (offers []string, _ cobra.ShellCompDirective) {
		for _, d := range a.statusToComplete(cmd).Deployments {
			if number := fmt.Sprint(d.ID); wanted(d) && !slices.Contains(args, number) {
				offers = append(offers, cobra.CompletionWithDesc(number, text.Line(d.Version)+", "+string(d.State)))
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) setAside(cmd *cobra.Command, _ []string, _ string) (offers []string, _ cobra.ShellCompDirective) {
	for _, aside := range a.statusToComplete(cmd).SetAside {
		offers = append(offers, aside.Name)
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}

// changedPaths offers the paths that are held back. If none of them starts with the typed text, it offers the
// other paths that restore would change.
func (a *app) changedPaths(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	a.command = cmd
	changes, _ := a.node().LocalChanges(cmd.Context())
	keepMine, _ := cmd.Flags().GetBool("keep-mine")
	var heldBack, others []string
	for _, c := range changes {
		switch {
		// Skip paths with control characters: the shell splits at newlines and tabs, and the terminal obeys escapes.
		case text.Line(c.Path) != c.Path, !strings.HasPrefix(c.Path, typed), slices.Contains(args, c.Path):
		case c.HeldBack:
			heldBack = append(heldBack, c.Path)
		case !keepMine && c.Kind != api.Added && c.Kind != api.InUse && c.Account == "":
			others = append(others, c.Path)
		}
	}
	if heldBack == nil {
		return others, cobra.ShellCompDirectiveNoFileComp
	}
	return slices.Compact(heldBack), cobra.ShellCompDirectiveNoFileComp
}
