package agent

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/config/channel"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/fleet/adoption"
	"github.com/osupgrade/osupgrade/internal/fleet/handover"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Local returns an agent for the running system that does not poll for upgrades. It refuses a machine that
// osupgrade did not boot.
func Local(n *flow.Node) (*Agent, error) {
	if _, err := deployment.Booted(); err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, fault.Usage.Errorf(reason.NeedsRoot, "this needs root: run it with sudo")
	}
	bootID, err := live.BootID()
	if err != nil {
		return nil, err
	}
	return &Agent{
		Node: n, BootID: bootID, Records: machine.BootedRecords, Run: live.Dir, OS: osID(), Clock: time.Now, Show: showInStatus,
		Starting: cluster.Local().Starting, Uncordon: adoption.Local().ReleaseAfterReboot,
		Connect: func(settings config.Reboot) (reboot.Coordinator, error) { return Connect(settings, bootID) },
	}, nil
}

// LocalService is the service for the running system.
func LocalService(load func() (config.Config, error), reload <-chan os.Signal) (*Service, error) {
	s := &Service{Load: load, Reload: reload, Watch: []string{machine.BootedRecords + "/*.json", live.Boot + "/grub/grubenv", live.Dir + "/waiting/*.json"}}
	s.Handover = handover.File(handover.Dir)
	n := flow.Booted(func(string) (config.Config, error) { return s.Config(), nil })
	n.Progress = flow.LogProgress(30 * time.Second)
	a, err := Local(n)
	if err != nil {
		return nil, err
	}
	a.Find, s.Agent = Finder(), a
	return s, nil
}

// LocalFallback returns the Fallback of the running system.
func LocalFallback(guard host.Guard) Fallback {
	return Fallback{Cluster: cluster.Local(), StopGuard: guard.Stop, Reboot: reboot.Now, Interval: 15 * time.Second}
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
	// The unit that runs the health checks reports that wait itself.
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
		options := flow.ImageOptions(c.ForTracked())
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
