package health

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

const (
	// startPhase is how long after a service's start a new process still counts as part of the service. Later
	// ones are its jobs, such as a build or a person's command.
	startPhase = 30 * time.Second
	// clockTick is the unit of the times in /proc.
	clockTick = time.Second / 100
	// noLogin is the loginuid of a process that no login has started.
	noLogin = "4294967295"
)

// containerTools hold ports and files on behalf of containers. The kernel truncates a process
// name to 15 bytes.
var containerTools = []string{"dockerd", "docker-proxy", "crio", "conmon", "podman", "rootlessport", "slirp4netns", "pasta", "pasta.avx2"}

// processesByCgroup lists all processes by the control group that systemd has put them in.
func processesByCgroup() (map[string][]procfs.Proc, error) {
	all, err := procfs.AllProcs()
	groups := map[string][]procfs.Proc{}
	for _, p := range all {
		cgroups, _ := p.Cgroups() // it may have ended
		for _, c := range cgroups {
			if (c.HierarchyID == 0 || slices.Contains(c.Controllers, "name=systemd")) && !slices.ContainsFunc(groups[c.Path], func(other procfs.Proc) bool { return other.PID == p.PID }) {
				groups[c.Path] = append(groups[c.Path], p)
			}
		}
	}
	return groups, err
}

// ownProcesses gives those that are the service itself, and not its containers, its jobs or a person's session.
func (us *units) ownProcesses(u unit) (own []procfs.Proc) {
	if main, err := procfs.NewProc(u.mainPID); err == nil && u.mainPID != 0 {
		own = append(own, main)
	}
	// A service that manages its own control groups runs containers or sessions, so only its
	// main process counts.
	if !u.delegates && u.cgroup != "" {
		groups, err := us.processes()
		if us.err == nil {
			us.err = err
		}
		for _, p := range groups[u.cgroup] {
			if p.PID != u.mainPID && belongsTo(p, u) {
				own = append(own, p)
			}
		}
	}
	return slices.DeleteFunc(own, func(p procfs.Proc) bool {
		name, _ := p.Comm()
		return slices.Contains(containerTools, name)
	})
}

func belongsTo(p procfs.Proc, u unit) bool {
	stat, err := p.Stat()
	if err != nil || sinceBoot()-time.Duration(stat.Starttime)*clockTick < u.activeFor-startPhase {
		return false
	}
	if login, err := os.ReadFile(procPath(p, "loginuid")); err == nil && string(login) != noLogin {
		return false
	}
	theirs, _ := os.Readlink(procPath(p, "ns/pid"))
	ours, _ := os.Readlink("/proc/self/ns/pid")
	return theirs == ours
}

func procPath(p procfs.Proc, name string) string { return fmt.Sprintf("/proc/%d/%s", p.PID, name) }

// handle is something that a process has open.
type handle struct {
	// target is a path, or a name such as "socket:[1234]". link is the entry in /proc, which reaches the file
	// even if the process has other mounts.
	target, link string
}

// handles lists what the service's own processes have open.
func (us *units) handles(u unit) (found []handle) {
	for _, p := range us.ownProcesses(u) {
		fds, err := p.FileDescriptors()
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && us.err == nil && processExists(p) {
			us.err = err
		}
		names := []string{"cwd"}
		for _, fd := range fds {
			names = append(names, "fd/"+strconv.Itoa(int(fd)))
		}
		for _, name := range names {
			if target, err := os.Readlink(procPath(p, name)); err == nil && !strings.HasSuffix(target, " (deleted)") {
				found = append(found, handle{target, procPath(p, name)})
			}
		}
	}
	return found
}

func processExists(p procfs.Proc) bool {
	_, err := p.Stat()
	return err == nil
}
