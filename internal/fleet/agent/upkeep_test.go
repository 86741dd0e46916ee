package agent_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// serve runs the service in simulated time, and shuts it down when meanwhile returns.
func (b *bench) serve(meanwhile func(*testing.T)) {
	b.Config.Interval, b.Config.Reboot.Coordinator = 0, config.CoordinatorNone
	synctest.Test(b.t, func(t *testing.T) {
		service := agent.Service{Agent: b.Agent(), Load: func() (config.Config, error) { return b.Config, nil }}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		ended := make(chan error, 1)
		go func() { ended <- service.Run(ctx) }()
		meanwhile(t)
		stop()
		testenv.Check(t, <-ended)
	})
}

func (b *bench) bootDir() string { return filepath.Dir(b.Records()) }

// wantFirst reads grubenv itself, since status would work the damage into its answer.
func (b *bench) wantFirst(id int) {
	b.t.Helper()
	if order, err := bootloader.At(b.bootDir()).Order(); err != nil || len(order.Good) != 2 || order.Good[0] != id {
		b.t.Fatalf("the boot order is %+v (%v), want two good deployments with %d first", order, err, id)
	}
}

func TestServiceMovesADecayedDefaultBehindTheWholeOne(t *testing.T) {
	for name, file := range map[string]string{"kernel": deployment.Dir + "/vmlinuz", "init": deployment.Binary} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, "2")
			b.run(time.Hour)
			twoHours := func(*testing.T) { time.Sleep(2 * time.Hour) }
			b.serve(twoHours)
			b.wantFirst(2)

			testenv.Check(t, os.WriteFile(filepath.Join(b.Root(), file), []byte("decayed"), 0))
			b.serve(twoHours)
			b.wantFirst(1)
			b.Boot()
			b.want("1", 1, "")
		})
	}
}

// wantRescued makes an /etc as a node does that has lost its data partition.
func (b *bench) wantRescued(t *testing.T, hostname string) {
	t.Helper()
	data := persist.Dir(filepath.Join(b.Run(), "without-data"))
	testenv.Check(t, os.RemoveAll(string(data)))
	_, err := etcdir.On(data).Ensure(1, 0, filepath.Join(b.Root(), "etc"), persist.Boot(b.bootDir()))
	testenv.Check(t, err)
	if got, err := os.ReadFile(filepath.Join(data.Etc(1), "hostname")); string(got) != hostname {
		t.Errorf("the rescue copy has the hostname %q (%v), want %q", got, err, hostname)
	}
}

func TestRescueCopyFollowsEtcUpToTheShutdown(t *testing.T) {
	b := newBench(t, "1")
	b.serve(func(t *testing.T) {
		synctest.Wait()
		testenv.Check(t, os.WriteFile(filepath.Join(b.Etc(), "hostname"), []byte("first"), 0o644))
		time.Sleep(45 * time.Second)
		b.wantRescued(t, "first")
		testenv.Check(t, os.WriteFile(filepath.Join(b.Etc(), "hostname"), []byte("last"), 0o644))
	})
	b.wantRescued(t, "last")
}
