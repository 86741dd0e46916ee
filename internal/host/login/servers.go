package login

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// server is an SSH server that runs, or that a socket would start.
type server struct {
	program string
	options []string // those of its command line that change its settings
	// pid is zero for a socket, which has ports instead.
	pid          int
	ports        []string
	startsAtBoot bool
}

func (s server) isOpenSSH() bool { return filepath.Base(s.program) == "sshd" }

func findServers(ctx context.Context) ([]server, error) {
	servers, err := runningServers()
	if err != nil {
		return nil, fmt.Errorf("look for an SSH server: %w", err)
	}
	return askSystemd(ctx, servers)
}

// runningServers lists the SSH servers that run as root. It leaves out those in containers, and the processes
// that serve one connection.
func runningServers() (servers []server, err error) {
	processes, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	ourRoot, err := os.Stat("/")
	if err != nil {
		return nil, err
	}
	// A process that exits meanwhile is skipped.
	for _, p := range processes {
		if name, _ := p.Comm(); name != "sshd" && name != "dropbear" {
			continue
		}
		status, _ := p.NewStatus()
		root, _ := os.Stat("/proc/" + strconv.Itoa(p.PID) + "/root")
		program, _ := p.Executable()
		words, _ := p.CmdLine()
		program = strings.TrimSuffix(program, " (deleted)")
		options, listens := parseCommand(strings.Join(words, " "))
		// Check the executable too, since any user can choose a process name.
		if listens && status.UIDs[0] == 0 && os.SameFile(root, ourRoot) && filepath.Base(program) == status.Name {
			servers = append(servers, server{program: program, options: options, pid: p.PID, startsAtBoot: true})
		}
	}
	return servers, nil
}

var (
	// A server's process title is its command line, as in "sshd: /usr/sbin/sshd -D [listener] 0 of 10-100
	// startups". A connection's title shows its user instead.
	listenerTitle = regexp.MustCompile(`(?s)^(?:sshd: )?/\S+(.*?)(?: \[listener\].*)?$`)
	settingOption = regexp.MustCompile(`(?s)^[46Deiq]*([cfhop])\s*(\S.*)$`)
)

// parseCommand returns the options that change sshd's settings. A process title has no quotes, so a value
// extends to the next option.
func parseCommand(title string) (options []string, isServer bool) {
	match := listenerTitle.FindStringSubmatch(title)
	if match == nil {
		return nil, false
	}
	words := strings.Split(match[1], " -")
	for _, word := range words {
		if option := settingOption.FindStringSubmatch(strings.TrimSpace(word)); option != nil {
			options = append(options, "-"+option[1], option[2])
		}
	}
	// With -R it is the child of a server.
	return options, !slices.Contains(words, "R")
}
