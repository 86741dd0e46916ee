package adopted

import (
	"context"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/host/firewall"
	"github.com/osupgrade/osupgrade/internal/host/health"
)

// running is what the old system does now.
type running struct {
	services []health.Service
	// unknownServices is set on a system without systemd, where any data may be in use.
	unknownServices bool
	// inContainers lists the paths that are mounted into a container.
	inContainers []string
	dropsPackets bool
}

func readRunning(ctx context.Context) (running, error) {
	services, known, err := health.RunningServices(ctx)
	if err != nil {
		return running{}, err
	}
	mounted, err := mountedInContainers()
	return running{services, !known, mounted, firewall.DropsByDefault(ctx)}, err
}

// isData reports whether a service keeps its data in exactly this directory.
func (r running) isData(dir string) bool {
	return slices.ContainsFunc(r.services, func(s health.Service) bool { return slices.Contains(s.Data, dir) })
}

// hasDataIn reports whether a service keeps its data in the directory, or below it.
func (r running) hasDataIn(dir string) bool {
	return slices.ContainsFunc(r.services, func(s health.Service) bool {
		return slices.ContainsFunc(s.Data, func(data string) bool { return subpath.Within(data, dir) })
	})
}

// mountedInContainers looks at each mount namespace whose processes have another root directory.
func mountedInContainers() (paths []string, err error) {
	own, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	root, err := os.Stat("/")
	if err != nil {
		return nil, err
	}
	processes, err := procfs.AllProcs()
	seen := map[string]bool{}
	for _, p := range processes {
		dir := "/proc/" + strconv.Itoa(p.PID)
		namespace, _ := os.Readlink(dir + "/ns/mnt") // a process may end meanwhile
		if theirs, err := os.Stat(dir + "/root/."); err != nil || seen[namespace] || os.SameFile(root, theirs) {
			continue
		}
		seen[namespace] = true
		mounts, _ := p.MountInfo()
		for _, m := range mounts {
			paths = appendNew(paths, pathsOnHost(own, m)...)
		}
	}
	return paths, err
}

// pathsOnHost gives where the host sees the source of another namespace's mount.
func pathsOnHost(host []*mountinfo.Info, m *procfs.MountInfo) (paths []string) {
	for _, h := range host {
		if m.MajorMinorVer == strconv.Itoa(h.Major)+":"+strconv.Itoa(h.Minor) && subpath.Within(m.Root, h.Root) {
			paths = append(paths, path.Join(h.Mountpoint, strings.TrimPrefix(m.Root, h.Root)))
		}
	}
	return paths
}
