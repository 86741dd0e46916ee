package agent

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/config/channel"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/machine/health"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/flatcar"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

// Local is an agent for the running system, which polls nothing. It refuses a
// machine that osupgrade did not boot.
func Local(n *flow.Node) (*Agent, error) {
	if _, err := deployment.Booted(); err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, fault.Usage.Errorf("needs-root", "this needs root: run it with sudo")
	}
	bootID, err := live.BootID()
	if err != nil {
		return nil, err
	}
	return &Agent{
		Node: n, BootID: bootID, Records: machine.BootedRecords, Run: live.Dir, OS: osID(), Clock: time.Now, Show: showInStatus,
		Connect: func(settings config.Reboot) (reboot.Coordinator, error) { return Connect(settings, bootID) },
	}, nil
}

// LocalService is the service for the running system.
func LocalService(load func() (config.Config, error), reload <-chan os.Signal) (*Service, error) {
	s := &Service{Load: load, Reload: reload, Watch: []string{machine.BootedRecords + "/*.json", live.Boot + "/grub/grubenv", live.Dir + "/waiting/*.json"}}
	n := flow.Booted(func(string) (config.Config, error) { return s.Config(), nil })
	a, err := Local(n)
	if err != nil {
		return nil, err
	}
	a.Find, s.Agent = Finder(), a
	return s, nil
}

func osID() string {
	release, _ := os.ReadFile("/etc/os-release")
	for line := range strings.Lines(string(release)) {
		if id, ok := strings.CutPrefix(line, "ID="); ok {
			return strings.Trim(id, "\"'\n")
		}
	}
	return "linux"
}

func showInStatus(r Report) {
	var err error
	// The unit that runs the checks names them itself.
	if r.Reason == "" || r.Reason == ReasonCheck {
		err = live.ClearWait("agent")
	} else if !slices.ContainsFunc(live.Waits(), func(w live.Wait) bool { return w.For == r.For }) {
		err = live.SetWait("agent", string(r.Reason), r.For)
	}
	if err != nil {
		logrus.Warnf("status cannot show what the agent waits for: %v", err)
	}
}

// Finder returns an Agent's Find, for real registries and channels.
func Finder() func(context.Context, config.Config, api.Deployment) (Release, error) {
	var channels channel.Reader
	return func(ctx context.Context, c config.Config, running api.Deployment) (Release, error) {
		options := flow.ImageOptions(c)
		name, err := channels.Tracked(ctx, c, options, channel.Running{Image: running.Image, Version: running.Version})
		if err != nil {
			return Release{}, err
		}
		resolved, err := image.Head(ctx, name, options)
		if err != nil {
			return Release{}, err
		}
		pinned, err := image.Pin(name, resolved)
		return Release{Image: name, Resolved: resolved, Pinned: pinned}, err
	}
}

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
	k, drain := r.Kubernetes, reboot.DrainOptions{Force: r.Drain.Force, DeleteEmptyDirData: r.Drain.DeleteEmptyDirData}
	cluster, name, err := locate(k)
	if err != nil {
		return nil, err
	}
	if r.Coordinator == config.CoordinatorFlatcar {
		return flatcar.New(cluster, flatcar.Options{Node: name, BootID: bootID, Prefix: r.Flatcar.Prefix, Group: k.Group, Drain: drain})
	}
	return kubernetes.New(cluster, kubernetes.Options{
		Node: name, BootID: bootID, Namespace: k.Namespace, Group: k.Group, MaxUnavailable: k.MaxUnavailable, After: k.After, Drain: drain,
	})
}

// locate names the Node as the kubelet does, unless it is told.
func locate(k config.Kubernetes) (cluster *rest.Config, name string, err error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, "", err
	}
	if cluster, err = kube.LoadConfig(k.Kubeconfig, ""); err != nil {
		return nil, "", fmt.Errorf("reboot.kubernetes.kubeconfig: %w", err)
	}
	return cluster, cmp.Or(k.Node, strings.ToLower(host)), nil
}

// NodeReady is the health check that a Kubernetes coordinator adds to a trial.
// Each round reads the configuration, which may be mended meanwhile.
func NodeReady(load func(etc string) (config.Config, error)) health.Check {
	return health.Check{Name: "kubernetes-node", Run: func(ctx context.Context) error {
		c, err := load("")
		if err != nil || !c.Reboot.Coordinator.UsesKubernetes() {
			return err
		}
		c.ApplyProxy()
		cluster, name, err := locate(c.Reboot.Kubernetes)
		if err != nil {
			return err
		}
		client, err := kube.NewClient(cluster)
		if err != nil {
			return err
		}
		bootID, err := live.BootID()
		if err != nil {
			return err
		}
		return (&kube.Node{Client: client, Name: name, BootID: bootID}).CheckReady(ctx)
	}}
}
