package login

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/tool"
)

// patience limits one run of sshd or sudo, which may wait for a name server.
const patience = 15 * time.Second

// run returns the output and the exit code, which is -1 if the program did not exit normally.
func run(ctx context.Context, program tool.Tool, args ...string) (output string, code int) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	output, err := program.Run(ctx, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return output, exit.ExitCode()
	} else if err != nil {
		return err.Error(), -1
	}
	return output, 0
}

// lastLine returns the last line of output that is not debug output, which is usually the error.
func lastLine(output string) (last string) {
	for line := range strings.Lines(output) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "debug") {
			last = line
		}
	}
	return last
}

// settings is what "sshd -T" prints: the words after each keyword, which is in lower case.
type settings map[string][]string

func parseSettings(output string) settings {
	s := settings{}
	for line := range strings.Lines(output) {
		if words := strings.Fields(line); len(words) > 1 {
			keyword := strings.ToLower(words[0])
			s[keyword] = append(s[keyword], words[1:]...)
		}
	}
	return s
}

// value gives "" for a setting that is "none", or that this sshd does not have.
func (s settings) value(keyword string) string {
	if value := strings.Join(s[keyword], " "); value != "none" {
		return value
	}
	return ""
}

func (s settings) isOn(keyword string) bool { return s.value(keyword) == "yes" }

// daemon evaluates the settings of one server.
type daemon struct {
	server
	sys system
	// clients has one client for each case that the Match blocks distinguish.
	clients  []client
	hasMatch bool
	asked    map[question]settings
}

type question struct {
	user string
	client
}

var (
	// sshd names each file that it reads, so Include and SUSE's /usr/etc need no rules here.
	loadedFile = regexp.MustCompile(`load_server_config: filename ([^\r\n]+)`)
	// Debian makes this directory only when the service starts, and a socket may not have started it yet.
	missingDirectory = regexp.MustCompile(`Missing privilege separation directory: (/run/\w+)`)
)

// load reads the settings, and says whether the server takes connections from the network.
func (d *daemon) load(ctx context.Context, firstUser string) answer {
	if !d.isOpenSSH() {
		return cannotTell("%s is not OpenSSH's server", d.program)
	}
	first := question{firstUser, anyClient}
	output, code := d.dump(ctx, first)
	if match := missingDirectory.FindStringSubmatch(output); match != nil && os.Mkdir(match[1], 0o755) == nil {
		output, code = d.dump(ctx, first)
	}
	_, absent := os.Stat(d.program)
	switch {
	case d.pid == 0 && (code > 0 || absent != nil):
		return refuse("a socket starts sshd, which fails: %s", lastLine(output))
	case code != 0:
		// The running server has working settings, even if its files are broken now.
		return cannotTell("sshd -T fails: %s", lastLine(output))
	}
	s := parseSettings(output)
	if len(s["permitrootlogin"]) == 0 {
		return cannotTell("sshd -T prints no settings") // a security policy may have closed its output
	}
	d.asked = map[question]settings{first: s}
	ports := d.ports
	if d.pid != 0 {
		for _, text := range s["listenaddress"] {
			if address, err := netip.ParseAddrPort(text); err == nil && !address.Addr().IsLoopback() {
				ports = append(ports, text[strings.LastIndex(text, ":")+1:])
			}
		}
		if len(ports) == 0 {
			return refuse("sshd listens only on %s", s.value("listenaddress"))
		}
	}
	var matches [][]string
	for _, file := range loadedFile.FindAllStringSubmatch(output, -1) {
		text, err := os.ReadFile(file[1])
		if err != nil {
			return cannotTell("%v", err)
		}
		matches = append(matches, matchLines(string(text))...)
	}
	slices.Sort(ports)
	d.hasMatch, d.clients = len(matches) > 0, clientsFor(matches, slices.Compact(ports))
	if !d.hasMatch {
		d.asked[question{}] = s
	}
	return granted
}

func (d *daemon) dump(ctx context.Context, q question) (output string, code int) {
	connection := "user=" + q.user + ",host=" + q.host + ",addr=" + q.address + ",laddr=" + q.localAddress + ",lport=" + q.localPort
	return run(ctx, tool.At(d.program), append(slices.Clip(d.options), "-T", "-dd", "-C", connection)...)
}

// givesRoot says whether the user can log in and become root.
func (d *daemon) givesRoot(ctx context.Context, u account, all accounts) answer {
	a := d.admits(ctx, u)
	if a.certainty == no {
		return a
	}
	return allOf(a, becomesRoot(ctx, d.sys, u, all))
}

// admits says whether the user can log in from anywhere but the node itself.
func (d *daemon) admits(ctx context.Context, u account) answer {
	var answers []answer
	for _, c := range d.clients {
		q := question{u.Name, c}
		if !d.hasMatch {
			q = question{}
		}
		if d.asked[q] == nil {
			output, code := d.dump(ctx, q)
			if code != 0 {
				return cannotTell("sshd -T fails: %s", lastLine(output))
			}
			d.asked[q] = parseSettings(output)
		}
		a := attempt{d.asked[q], d.sys, u, d.pid}.outcome(ctx)
		if a.certainty == yes {
			return a
		}
		answers = append(answers, a)
	}
	return anyOf(answers...)
}
