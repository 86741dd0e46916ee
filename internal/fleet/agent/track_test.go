package agent_test

import (
	"context"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func TestTheImageThatWasPolledIsPulled(t *testing.T) {
	registry, polled := testimage.StartRegistry(t), testimage.OS("")
	tagged, layout := registry.Push(t, "os:latest", polled), polled.Layout(t)
	for _, name := range []string{tagged, strings.TrimSuffix(tagged, ":latest"), layout, strings.TrimSuffix(layout, ":latest")} {
		registry.Push(t, "os:latest", polled)
		b := newBench(t, "2")
		b.Config.Image, b.Config.TLSVerify = name, false
		b.lock.SetHolder("other")
		b.Agent().Find = func(ctx context.Context, c config.Config, running api.Deployment) (agent.Release, error) {
			defer registry.Push(t, "os:latest", testimage.OS("3"))
			return agent.Finder()(ctx, c, running)
		}
		b.World.Now = b.World.Now.Add(b.Config.Interval)
		b.Step(t.Context())
		// The tag gives a version, and chooses a policy's rule.
		if pulled := b.Status().Deployments[0]; pulled.Digest != polled.Digest(t) || pulled.Version != "latest" || pulled.Image != name {
			t.Errorf("%s: pulled %+v", name, pulled)
		}
	}
}
