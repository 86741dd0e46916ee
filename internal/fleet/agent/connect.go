package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/internal/config"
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
	cluster, name, err := locate(k)
	if err != nil {
		return nil, err
	}
	if r.Coordinator == config.CoordinatorFlatcar {
		return flatcar.New(cluster, flatcar.Options{Node: name, BootID: bootID, Prefix: r.Flatcar.Prefix, Group: k.Group, Drain: drain})
	}
	return kubernetes.New(cluster, kubernetes.Options{
		Node: name, BootID: bootID, Namespace: k.Namespace, Group: k.Group, MaxUnavailable: k.MaxUnavailable, After: k.After, Soak: k.Soak, Drain: drain,
	})
}

// locate names the Node as the kubelet does, unless it is told.
func locate(k config.Kubernetes) (cluster *rest.Config, name string, err error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, "", err
	}
	name = cmp.Or(k.Node, strings.ToLower(host))
	if k.Handover != "" {
		cluster, err = kube.FromHandover(k.Handover)
		return cluster, name, err
	}
	cluster, err = kube.LoadConfig(k.Kubeconfig, "")
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; make one, or apply deploy/agent to the cluster", err)
	}
	if err != nil {
		return nil, "", fmt.Errorf("reboot.kubernetes.kubeconfig: %w", err)
	}
	return cluster, name, nil
}
