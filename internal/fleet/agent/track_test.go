package agent_test

import (
	"context"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// overheard is a node that shows each upgrade to a test first.
type overheard struct {
	agent.Node
	hear func(flow.Request)
}

func (o overheard) Upgrade(ctx context.Context, request flow.Request) (api.Result, error) {
	o.hear(request)
	return o.Node.Upgrade(ctx, request)
}

func TestTheImageThatWasPolledIsPulled(t *testing.T) {
	registry, polled := testimage.StartRegistry(t), testimage.OS("2")
	tagged, layout := registry.Push(t, "os:latest", polled), polled.Layout(t)
	for _, name := range []string{tagged, strings.TrimSuffix(tagged, ":latest"), layout, strings.TrimSuffix(layout, ":latest")} {
		registry.Push(t, "os:latest", polled)
		b := newBench(t, "2")
		b.Config.Image, b.Config.TLSVerify = name, false
		var pulled image.Info
		a := b.Agent()
		a.Find, a.Node = agent.Finder(), overheard{a.Node, func(request flow.Request) {
			registry.Push(t, "os:latest", testimage.OS("3"))
			img, err := image.Open(t.Context(), request.Image, flow.ImageOptions(b.Config))
			testenv.Check(t, err)
			defer img.Close()
			pulled = img.Info()
			pulled.Name = request.Name
		}}
		for range 3 {
			if b.World.Now = b.World.Now.Add(b.Config.Interval); pulled.Digest == "" {
				b.Step(t.Context())
			}
		}
		// The tag gives a version, and chooses a policy's rule.
		if pulled.Digest != polled.Digest(t) || pulled.Tag != "latest" || pulled.Name != name {
			t.Errorf("%s: pulled %+v", name, pulled)
		}
	}
}
