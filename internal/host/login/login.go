// Package login checks that somebody can log in over SSH and become root.
//
// It reads the node's files, and asks sshd and sudo what their settings mean. It connects to nothing and tries
// no password. So it cannot judge some nodes, such as one whose accounts are in LDAP. Arming notes a login
// only if it certainly works, and a trial fails only if certainly none does.
//
// A Forecast asks the same of a node that has not booted yet.
package login

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Duty implements health.EarlyDuty for the running system.
type Duty struct{}

var line = health.Line(state.LoginDuty, "ssh")

// The facts of the note.
const (
	userFact    = "user"
	keyFileFact = "keyFile"
)

// Name implements health.Duty.
func (Duty) Name() string { return state.LoginDuty }

// CheckEarly implements health.EarlyDuty.
func (Duty) CheckEarly() {}

// Note implements health.Duty. It names the first administrator that it finds.
func (Duty) Note(ctx context.Context) ([]state.Note, error) {
	if os.Geteuid() != 0 {
		return nil, nil // only root can read the host keys, the passwords and sudo's rules
	}
	servers, err := findServers(ctx)
	if err != nil {
		return nil, err
	}
	// A server that a person started by hand will not be back after a reboot.
	servers = slices.DeleteFunc(servers, func(s server) bool { return !s.startsAtBoot })
	found := search(ctx, servers, administrator{})
	if found.certainty != yes {
		logrus.Debugf("no SSH login is noted: %s", found.why)
		return nil, ctx.Err()
	}
	facts := map[string]string{userFact: found.who.name}
	if found.who.keyFile != "" {
		facts[keyFileFact] = found.who.keyFile
	}
	return []state.Note{{Line: line, Facts: facts}}, nil
}

// Missing implements health.Duty. Any administrator will do, and not only the one that was noted.
func (Duty) Missing(ctx context.Context, before state.Arming) ([]health.Miss, error) {
	notes := before.Duties[state.LoginDuty]
	if len(notes) == 0 || os.Geteuid() != 0 {
		return nil, nil
	}
	servers, err := findServers(ctx)
	if err != nil {
		return nil, err
	}
	found := search(ctx, servers, administrator{notes[0].Facts[userFact], notes[0].Facts[keyFileFact]})
	if found.certainty != no || ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return []health.Miss{{
		Line:    line,
		Problem: "nobody can log in over SSH and become root: " + found.why,
		Final:   !found.mayAppear && health.BootIsOver(ctx) && !isRestarting(ctx),
	}}, nil
}

// administrator is somebody who can log in and become root.
type administrator struct {
	name    string
	keyFile string // empty for another way in, such as a password
}

// joinReasons keeps the explanation short on a node with many accounts.
func joinReasons(reasons []string) string {
	const most = 4
	if len(reasons) > most {
		reasons = append(reasons[:most], "nor can any other account")
	}
	return strings.Join(reasons, "; ")
}

// search looks for an administrator. It begins with the known one, so that a good release
// usually costs one run of sshd, and so that the explanation begins with who was locked out.
func search(ctx context.Context, servers []server, known administrator) answer {
	if len(servers) == 0 {
		return refuse("no SSH server is running, and no socket starts one")
	}
	accounts, err := readAccounts()
	if err != nil {
		return cannotTell("%v", err)
	}
	var answers []answer
	for _, s := range servers {
		found := searchServer(ctx, &daemon{server: s, sys: running{}}, accounts, known)
		if found.certainty == yes {
			return found
		}
		answers = append(answers, found)
	}
	return anyOf(answers...)
}

func searchServer(ctx context.Context, d *daemon, accounts accounts, known administrator) answer {
	candidates := accounts.candidates(known.name)
	if a := d.load(ctx, cmp.Or(known.name, "root")); a.certainty != yes {
		return a
	}
	var result answer
	var reasons []string
	if known.name != "" && !slices.ContainsFunc(candidates, func(u account) bool { return u.Name == known.name }) {
		result.mayAppear, reasons = true, []string{known.name + ": there is no such account"}
	}
	for _, u := range candidates {
		a := d.givesRoot(ctx, u, accounts)
		if a.certainty == yes {
			a.who.name = u.Name
			return a
		}
		result.certainty = max(result.certainty, a.certainty)
		if u.Name == known.name {
			// If the key file still has content, the keys were rejected and not lost, so waiting
			// will not help.
			result.mayAppear = a.mayAppear && !hasContent(d.sys, known.keyFile)
		}
		reasons = append(reasons, u.Name+": "+a.why)
	}
	result.why = joinReasons(reasons)
	if service := directoryService(d.sys); service != "" {
		return anyOf(result, cannotTell("%s may know of other accounts and passwords", service))
	}
	return result
}
