package login

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/judge"
)

// Forecast describes the node that the running system is about to become. The running sshd evaluates a copy of
// the node's settings, so no program of the node is run.
type Forecast struct {
	Files
	// Shells has the running system's accounts that the node keeps, each with its shell there.
	Shells map[string]string
	// Suspects are the files of sshd's settings that come from the image.
	Suspects []string
}

// LockOut says why nobody could log in to the node and become root.
type LockOut struct {
	Why string
	// Causes are the suspects without which somebody could. It is empty if they are not to blame.
	Causes []string
}

// LockOut gives nil unless somebody can certainly log in and become root now, and certainly none of those people
// could on the node. An account that only the image has does not count, since nobody is known to hold its key.
func (f Forecast) LockOut(ctx context.Context) *LockOut {
	servers, err := findServers(ctx)
	if err != nil {
		logrus.Debugf("no forecast of logins: %v", err)
		return nil
	}
	servers = slices.DeleteFunc(servers, func(s server) bool { return !s.startsAtBoot })
	accounts, err := readAccounts()
	if err != nil || search(ctx, servers, administrator{}).certainty != yes {
		return nil
	}
	without := func(names ...string) answer { return f.without(names).search(ctx, servers, accounts) }
	found := without()
	if found.certainty != no || ctx.Err() != nil {
		logrus.Debugf("the forecast finds no lock-out: %s", found.why)
		return nil
	}
	suspects := slices.DeleteFunc(slices.Clone(f.Suspects), func(name string) bool { return !f.decidesLogins(name) })
	causes := slices.DeleteFunc(slices.Clone(suspects), func(name string) bool { return without(name).certainty == no })
	if len(causes) == 0 && len(suspects) > 1 && without(suspects...).certainty != no {
		causes = suspects
	}
	return &LockOut{found.why, causes}
}

// without gives the forecast for a node on which these files are empty.
func (f Forecast) without(names []string) Forecast {
	written := map[string]string{}
	maps.Copy(written, f.Written)
	for _, name := range names {
		written[name] = ""
	}
	f.Written = written
	return f
}

func (f Files) decidesLogins(name string) bool {
	text, _ := f.readText(name) // the search has read it already
	return slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool { return parseDirective(line).decidesLogins() })
}

func (f Forecast) search(ctx context.Context, servers []server, all accounts) answer {
	if service := directoryService(f.Files); service != "" {
		return cannotTell("%s may know of other accounts and passwords", service)
	}
	if f.unitHasOptions() {
		return cannotTell("the node's unit gives sshd settings on its command line")
	}
	dir, err := os.MkdirTemp("", "osupgrade-sshd-")
	if err != nil {
		return cannotTell("%v", err)
	}
	defer func() { _ = os.RemoveAll(dir) }() // it holds nothing secret
	options, err := f.compose(dir)
	if err != nil {
		return cannotTell("%v", err)
	}
	var answers []answer
	for _, s := range servers {
		answers = append(answers, f.searchServer(ctx, s, options, all))
	}
	return anyOf(answers...)
}

func (f Forecast) unitHasOptions() bool {
	files := judge.FilesOf(f.Root)
	for _, unit := range []string{"ssh.service", "sshd.service"} {
		for _, line := range files.Lines(files.Unit(unit)) {
			command, isStart := strings.CutPrefix(line, "ExecStart=")
			if options, _ := parseCommand(strings.TrimLeft(command, "-+!")); isStart && len(options) > 0 {
				return true
			}
		}
	}
	return false
}

// searchServer looks among the people whom a running server lets in, for one whom it would let in on the node.
func (f Forecast) searchServer(ctx context.Context, s server, options []string, all accounts) answer {
	if slices.Contains(s.options, "-f") {
		return cannotTell("sshd reads a file that its command line names")
	}
	now, then := &daemon{server: s, sys: running{}}, &daemon{server: s, sys: f.Files}
	then.options = slices.Concat(s.options, options)
	if a := now.load(ctx, "root"); a.certainty != yes {
		return a
	}
	if a := then.load(ctx, "root"); a.certainty != yes {
		if s.pid == 0 {
			a.certainty = unknown // the node's sshd may accept settings that this one fails on
		}
		return a
	}
	var reasons []string
	for _, u := range all.candidates("") {
		if now.givesRoot(ctx, u, all).certainty == no {
			continue
		}
		a, isKept := refuse("the node has no such account"), false
		if u.Shell, isKept = f.Shells[u.Name]; isKept {
			a = then.givesRoot(ctx, u, all)
		}
		if a.certainty != no {
			return a
		}
		reasons = append(reasons, u.Name+": "+a.why)
	}
	return refuse("%s", joinReasons(reasons))
}
