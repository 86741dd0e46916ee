package agent

import (
	"fmt"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/flatcar"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

// Connect makes the configured coordinator.
func Connect(r config.Reboot, bootID string) (reboot.Coordinator, error) {
	switch r.Coordinator {
	case config.CoordinatorNone:
		return reboot.None{}, nil
	case config.CoordinatorKured:
		return reboot.Kured{Sentinel: r.Kured.Sentinel}, nil
	case config.CoordinatorFleetLock:
		return reboot.FleetLock{URL: r.FleetLock.URL, ID: r.FleetLock.ID, Group: r.FleetLock.Group}, nil
	case config.CoordinatorFlatcar, config.CoordinatorKubernetes:
		return inCluster(r, bootID)
	}
	return nil, fmt.Errorf("this release has no coordinator %q", r.Coordinator)
}

func inCluster(r config.Reboot, bootID string) (reboot.Coordinator, error) {
	k, d := r.Kubernetes, r.Drain
	drain := reboot.DrainOptions{
		Skip: !d.Enabled, Taint: d.Taint, PodSelector: d.PodSelector, NamespaceSelector: d.NamespaceSelector,
		Force: d.Force, DeleteEmptyDirData: d.DeleteEmptyDirData,
	}
	server, name, err := cluster.Locate(k)
	if err != nil {
		return nil, err
	}
	if r.Coordinator == config.CoordinatorFlatcar {
		return flatcar.New(server, flatcar.Options{Node: name, BootID: bootID, Prefix: r.Flatcar.Prefix, Group: k.Group, Drain: drain})
	}
	return kubernetes.New(server, kubernetes.Options{
		Node: name, BootID: bootID, Namespace: k.Namespace, Group: k.Group, MaxUnavailable: k.MaxUnavailable, After: k.After, Soak: k.Soak, Drain: drain,
	})
}
