// Package fleet tests the coordinators and the agent against a real etcd,
// kube-apiserver and disruption controller, with the rights that deploy/ gives.
package fleet

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

// lab is one test's share of the control plane: its names start with prefix.
type lab struct {
	*testing.T
	*testkube.Cluster
	prefix string
}

// The tests share a control plane, since starting one takes most of their time.
func TestCluster(t *testing.T) {
	cluster := testkube.Start(t, testkube.Options{Controllers: []string{"disruption"}})
	for i, test := range []struct {
		name string
		run  func(lab)
	}{
		{"AdmitsMaxUnavailable", admitsMaxUnavailable},
		{"DeletedHolderLosesItsSlotAndDeadOneKeepsIt", deletedAndDeadHolders},
		{"KeepsTheSlotUntilTheNodeIsReady", keepsSlotUntilReady},
		{"FallbackHaltsTheImage", fallbackHalts},
		{"GroupWaitsForAnother", groupWaits},
		{"UndoesOnlyItsOwnCordon", undoesOwnCordon},
		{"DrainSparesAndNames", drainSparesAndNames},
		{"HundredsOfUpgradesLeaveNoResidue", noResidue},
		{"FlatcarHandshake", flatcarHandshake},
		{"FlatcarNamesANearMiss", flatcarNearMiss},
		{"FlatcarFallbackHoldsTheOperator", flatcarFallback},
		{"BudgetAllowsNothing", budgetAllowsNothing},
		{"DrainOutlastsTheWindow", drainOutlastsTheWindow},
		{"EventsTellTheStory", eventsTellTheStory},
		{"FleetCommands", fleetCommands},
		{"ServiceAccountHasTheRights", serviceAccountHasTheRights},
		{"SmallRollout", smallRollout},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(lab{t, cluster, fmt.Sprintf("t%d-", i)}) })
	}
}

// peer is a Node with its coordinator.
type peer struct {
	reboot.Coordinator
	name string
}

func (l lab) peer(name string, o kubernetes.Options) peer {
	l.Helper()
	o.Node, o.Group = l.prefix+name, l.prefix+"group"+o.Group
	l.AddNode(l, o.Node)
	c, err := kubernetes.New(l.Config(testkube.Agent), o)
	l.ok(err)
	return peer{c, o.Node}
}

func (l lab) target(version string) reboot.Target {
	return reboot.Target{Version: version, Digest: "sha256:" + l.prefix + version, ConfigDigest: "sha256:config-" + l.prefix + version, Found: time.Now()}
}

func (l lab) ok(err error) {
	l.Helper()
	testenv.Check(l, err)
}

func (l lab) wantWait(err error, reason reboot.Reason, says string) {
	l.Helper()
	if wait, ok := errors.AsType[*reboot.Wait](err); !ok || wait.Reason != reason || !strings.Contains(wait.For, says) {
		l.Fatalf("got %v, want a wait for %s that says %q", err, reason, says)
	}
}

func (l lab) wantCordon(node string, want bool) {
	l.Helper()
	if got := l.Node(l, node).Spec.Unschedulable; got != want {
		l.Fatalf("%s is cordoned: %v", node, got)
	}
}
