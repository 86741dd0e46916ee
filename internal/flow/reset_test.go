package flow_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/reset"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
)

type resetNode struct {
	*testmachine.Machine
	t    *testing.T
	data persist.Dir
}

// newResetNode has made /etc/mine, and asked for a reset.
func newResetNode(t *testing.T) resetNode {
	m := testmachine.New(testmachine.NewWorld(t, "1"))
	n := resetNode{m, t, persist.Dir(filepath.Join(m.Etc(), "../../.."))}
	testenv.Check(t, os.WriteFile(m.Etc()+"/mine", nil, 0o644))
	_, err := m.Node.Reset(t.Context(), nil, flow.Consent{})
	testenv.Check(t, err)
	return n
}

// boot checks which state the node gets, and whether that is on trial.
func (n resetNode) boot(wantOld, wantTrial bool) {
	n.t.Helper()
	n.Boot()
	_, noGuard := os.Stat(n.Path("/run/systemd/system/osupgrade-emergency.service"))
	onTrial := noGuard == nil
	if _, err := os.Stat(n.Etc() + "/mine"); (err == nil) != wantOld || onTrial != wantTrial || (n.Status().Reset != nil) != wantTrial {
		n.t.Fatalf("/etc/mine gives %v, and the reset is %+v", err, n.Status().Reset)
	}
}

func (n resetNode) wantEnd(want string) {
	n.t.Helper()
	events, err := n.Node.History(n.t.Context())
	if last := events[len(events)-1]; err != nil || last.Event+"/"+last.Reason != want {
		n.t.Errorf("want %s, got %+v, %v", want, last, err)
	}
}

func TestKeepingVarKeepsTheHomesThatAreMountedInIt(t *testing.T) {
	c := config.Default()
	c.Image = testimage.OS("1").Without("home").With(testimage.File{Path: "var/home", Dir: true}, testimage.File{Path: "home", Link: "var/home"}).Layout(t)
	m := testmachine.Install(testmachine.NewWorld(t, "1"), c)
	data := persist.Dir(filepath.Join(m.Etc(), "../../.."))
	for _, name := range []string{"home/me/thesis", "var/lib/db/rows", "srv/www"} {
		writeBelow(t, data.State(""), name, "mine")
	}
	_, err := m.Node.Reset(t.Context(), []string{"/var"}, flow.Consent{})
	testenv.Check(t, err)
	m.Boot()
	testenv.Check(t, m.Node.JudgeReset(t.Context()))
	for name, kept := range map[string]bool{"home/me/thesis": true, "var/lib/db/rows": true, "srv/www": false} {
		if _, err := os.Stat(data.State(name)); (err == nil) != kept {
			t.Errorf("/%s gives %v", name, err)
		}
	}
}

type withNoRoute struct{ host.Health }

func (withNoRoute) Check(context.Context, *state.Deployment, bool) error {
	return &health.Failure{Name: "default-route"}
}

func TestHowAResetEnds(t *testing.T) {
	for name, story := range map[string]func(t *testing.T, n resetNode){
		"healthy, after a power cut": func(t *testing.T, n resetNode) {
			n.boot(false, true)
			testenv.Check(t, n.Node.JudgeReset(t.Context()))
			n.boot(false, false)
			n.wantEnd("reset/")
			if left, err := os.ReadDir(string(n.data) + "/reset"); err != nil || len(left) > 0 {
				t.Errorf("it left %v, %v", left, err)
			}
		},
		"cut after the old state was given up": func(t *testing.T, n resetNode) {
			testenv.Check(t, reset.On(n.data).KeepFresh(1, nil))
			if _, err := n.Node.CancelReset(t.Context()); err == nil {
				t.Error("it was cancelled with nothing to go back to")
			}
			n.boot(false, false)
			n.wantEnd("reset/")
		},
		"two boots that do not come up": func(_ *testing.T, n resetNode) {
			n.boot(false, true)
			n.boot(true, false)
			n.wantEnd("not-reset/no-boot")
		},
		"a check that fails": func(t *testing.T, n resetNode) {
			n.Node.Host.Health = withNoRoute{n.Node.Host.Health}
			if err := n.Node.JudgeReset(t.Context()); !errors.Is(err, flow.ErrResetGivenUp) {
				t.Fatalf("got %v", err)
			}
			n.boot(true, false)
			n.wantEnd("not-reset/checks")
		},
		"cancelled on trial": func(t *testing.T, n resetNode) {
			_, err := n.Node.CancelReset(t.Context())
			if testenv.Check(t, err); !errors.Is(n.Node.JudgeReset(t.Context()), flow.ErrResetGivenUp) {
				t.Error("the fresh state was kept")
			}
			n.boot(true, false)
			n.wantEnd("not-reset/rolled-back")
		},
		"the records are lost": func(t *testing.T, n resetNode) {
			testenv.Check(t, os.Remove(n.Records()+"/state.json"))
			n.boot(true, false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newResetNode(t)
			n.boot(false, true)
			story(t, n)
		})
	}
}
