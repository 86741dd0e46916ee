package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/state"
)

// If etcd's pod fails, the API server may fail too, and cannot report it. So the node finds etcd's container
// itself, through the kubelet's link to each container's log: POD_NAMESPACE_CONTAINER-ID.log.
const etcdLog = "_kube-system_etcd-"

var etcdLine = health.Line("pod", "kube-system", "etcd")

// etcdAges says, by its pod's name, how long each etcd container has been running.
func (h Host) etcdAges() map[string]time.Duration {
	ages, running := map[string]time.Duration{}, h.running()
	links, _ := os.ReadDir(filepath.Join(h.Root, "var/log/containers")) // without the directory, no container has run
	for _, link := range links {
		pod, id, isEtcd := strings.Cut(strings.TrimSuffix(link.Name(), ".log"), etcdLog)
		if started, found := running[id]; isEtcd && found {
			ages[pod] = h.Uptime() - started
		}
	}
	return ages
}

func (h Host) noteEtcd() []state.Note {
	for pod, age := range h.etcdAges() {
		if age >= steadyAfter {
			return []state.Note{{Line: etcdLine, Facts: map[string]string{factStatic: pod}}}
		}
	}
	return nil
}

// etcdFinding does not count an etcd that has just started as broken: its startup probe restarts it for as
// long as it has no quorum.
func (h Host) etcdFinding(pod string) finding {
	switch age, found := h.etcdAges()[pod]; {
	case !found:
		return finding{broken, "has no running container on the node"}
	case age < steadyAfter:
		return finding{young, "has run for less than a minute"}
	}
	return finding{}
}
