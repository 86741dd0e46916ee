// Package fleet tests the coordinators and the agent against a real etcd,
// kube-apiserver and disruption controller, with the rights and under the
// admission policies that deploy/agent gives.
package fleet

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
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
	cluster := testkube.Start(t, testkube.Options{Controllers: []string{"disruption"}, Flags: []string{"--enable-admission-plugins=NodeRestriction"}})
	cluster.Advertise(t, cluster.Address)
	for i, test := range []struct {
		name string
		run  func(lab)
	}{
		{"AdmitsMaxUnavailable", admitsMaxUnavailable},
		{"DeletedHolderLosesItsSlotAndDeadOneKeepsIt", deletedAndDeadHolders},
		{"KeepsTheSlotUntilTheNodeIsReady", keepsSlotUntilReady},
		{"FallbackHaltsTheImage", fallbackHalts},
		{"DownNodesCount", downNodesCount},
		{"LoweredBudgetHolds", loweredBudgetHolds},
		{"QuorumAcrossGroups", membersInDifferentGroups},
		{"QuorumWithACordonedMember", cordonedMemberBesideADeadOne},
		{"QuorumWithAMemberThatLacksOurLabel", deadMemberWithoutOurLabel},
		{"QuorumWithEtcdDownOnAReadyNode", etcdIsDownOnAReadyNode},
		{"QuorumInARace", membersRace},
		{"QuorumUnderFlatcar", flatcarKeepsQuorum},
		{"QuorumUnderTheJob", jobKeepsQuorum},
		{"AutoscalersAreKeptOff", autoscalersAreKeptOff},
		{"AutoscalersGuardIsRefusedByAnOlderPolicy", olderPolicyStopsNoTurn},
		{"LeavingNodeTakesNoTurn", leavingNodeTakesNoTurn},
		{"LeavingNodeHaltsNothing", leavingNodeHaltsNothing},
		{"DeletedNodeHaltsNothing", deletedNodeHaltsNothing},
		{"ThirdVanishedNodeInARowHalts", vanishedNodes},
		{"HaltWhoseNameIsTaken", haltsNameIsTaken},
		{"ResumeOutlastsTheFailedNode", resumeOutlastsTheFailedNode},
		{"OneCanaryInAllGroups", oneCanary},
		{"CanarySoaks", canarySoaks},
		{"CanaryThatFailsItsSoakHalts", canaryFailsItsSoak},
		{"CanaryThatDropsOutIsReplaced", canaryDropsOut},
		{"CanariesAtFaultThemselves", canariesAtFault},
		{"PauseAndHold", pauseAndHold},
		{"GroupWaitsForAnother", groupWaits},
		{"UndoesOnlyItsOwnCordon", undoesOwnCordon},
		{"DrainSparesAndNames", drainSparesAndNames},
		{"DrainIsNarrowedOrOff", drainNarrowedOrOff},
		{"TaintLeavesTheCordonToPeople", taintLeavesTheCordon},
		{"HundredsOfUpgradesLeaveNoResidue", noResidue},
		{"FlatcarHandshake", flatcarHandshake},
		{"FlatcarNamesANearMiss", flatcarNearMiss},
		{"FlatcarFallbackHoldsTheOperator", flatcarFallback},
		{"FlatcarNoVerdictKeepsTheTurn", flatcarNoVerdict},
		{"BudgetAllowsNothing", budgetAllowsNothing},
		{"DrainOutlastsTheWindow", drainOutlastsTheWindow},
		{"EventsTellTheStory", eventsTellTheStory},
		{"OnlyTheImagesFaultHalts", onlyTheImagesFaultHalts},
		{"APIServerIsAwayInTheTrial", apiServerAway},
		{"BrokenPodsFailTheTrial", brokenPodsFailTheTrial},
		{"GoodReleasesRaiseNoAlarm", goodReleasesRaiseNoAlarm},
		{"NodeSpeaksForItself", nodeSpeaksForItself},
		{"CrashingPodUnderEachCoordinator", crashingPodUnderEachCoordinator},
		{"SecondTrialWaitsForThePods", secondTrialWaitsForThePods},
		{"SoakIsHeldToThePods", soakIsHeldToThePods},
		{"FallbackWaitsForKured", fallbackWaitsForKured},
		{"JobUncordonsOnlyAReadyNode", jobUncordonsOnlyAReadyNode},
		{"AgentWatchesItsSoak", agentWatchesItsSoak},
		{"SoakOnAnotherSystemProvesNothing", soakOnAnotherSystemProvesNothing},
		{"UnusedSlotIsGivenBack", unusedSlotIsGivenBack},
		{"PolicyKeepsATokenToItsNode", policyRefuses},
		{"PodHandsOverTokenAndSettings", podHandsOver},
		{"ReleasedClaimsAreHonoured", releasedClaims},
		{"JobDrainsOnlyForAReboot", jobDrains},
		{"FleetCommands", fleetCommands},
		{"WatchShowsEachChange", watchShowsEachChange},
		{"ServiceAccountHasTheRights", serviceAccountHasTheRights},
		{"SmallRollout", smallRollout},
		{"AdoptionDrainsAndTheAgentUncordons", adoptionDrainsAndTheAgentUncordons},
		{"AdoptionFindsCredentials", adoptionFindsCredentials},
		{"AdoptionThatCannotDrain", adoptionThatCannotDrain},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(lab{t, cluster, fmt.Sprintf("t%d-", i)}) })
	}
}

// peer is a Node with its coordinator.
type peer struct {
	reboot.Coordinator
	name    string
	options kubernetes.Options
}

func (l lab) peer(name string, o kubernetes.Options) peer {
	l.Helper()
	o.Node, o.Group = l.prefix+name, l.prefix+"group"+o.Group
	l.AddNode(l, o.Node)
	p := l.restart(peer{options: o, name: o.Node})
	l.ok(p.Report(l.Context(), reboot.Status{State: reboot.Idle}))
	return p
}

// restart gives the peer a new process, and a new token.
func (l lab) restart(p peer) peer {
	l.Helper()
	var err error
	p.Coordinator, err = kubernetes.New(l.NodeConfig(l, p.name), p.options)
	l.ok(err)
	return p
}

// proven is a target whose canary has passed.
func (l lab) proven(version string) reboot.Target {
	l.Helper()
	target, canary := l.target(version), l.peer("canary-"+version, kubernetes.Options{Group: "canary"})
	l.ok(canary.Acquire(l.Context(), target))
	l.ok(canary.Release(l.Context(), target, reboot.Succeeded))
	return target
}

// status is `osupgrade fleet status`.
func (l lab) status() rollout.Status {
	l.Helper()
	status, err := rollout.ReadStatus(l.Context(), l.Client, "osupgrade", time.Now())
	l.ok(err)
	return status
}

func (l lab) wantStatus(says ...string) {
	l.Helper()
	status := l.status().String()
	for _, want := range says {
		if !strings.Contains(status, want) {
			l.Fatalf("%q is not in:\n%s", want, status)
		}
	}
}

func (l lab) resume(which string) {
	l.Helper()
	r, err := rollout.Resume(l.Context(), l.Client.LeasesIn("osupgrade"), which)
	if l.ok(err); r.Outcome != "resumed" {
		l.Fatalf("resuming %q: %+v", which, r)
	}
}

// clock runs ahead of the real one, by as much as a test says.
type clock struct{ ahead time.Duration }

func (c *clock) now() time.Time { return time.Now().Add(c.ahead) }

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

// wantWaitSoon allows for the admission policy, which learns of a change a moment late.
func (l lab) wantWaitSoon(p peer, target reboot.Target, reason reboot.Reason, says string) {
	l.Helper()
	var err error
	testkube.Eventually(l, func() error {
		if err = p.Acquire(l.Context(), target); testkube.RefusedByPolicy(err) {
			return err
		}
		return nil
	})
	l.wantWait(err, reason, says)
}
