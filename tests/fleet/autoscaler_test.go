package fleet

import (
	"fmt"
	"net/http"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

const (
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
	noScaleDown  = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
)

func (l lab) wantGuard(node, karpenter, autoscaler string) {
	l.Helper()
	if a := l.Node(l, node).Annotations; a[doNotDisrupt] != karpenter || a[noScaleDown] != autoscaler {
		l.Fatalf("%s has the annotations %v", node, a)
	}
}

func autoscalersAreKeptOff(l lab) {
	ctx, s := l.Context(), l.soaking("a")
	l.wantGuard(s.canary.name, "true", "true")
	s.ahead += 2 * time.Hour
	l.ok(s.look(l, ""))
	l.wantGuard(s.canary.name, "", "")

	l.PatchNode(l, s.next.name, fmt.Sprintf(`{"metadata":{"annotations":{%q:"true",%q:"false"}}}`, doNotDisrupt, noScaleDown))
	for _, outcome := range []reboot.Outcome{reboot.Cancelled, reboot.Succeeded} {
		l.ok(s.next.Acquire(ctx, s.target))
		l.ok(s.next.Acquire(ctx, s.target))
		l.wantGuard(s.next.name, "true", "true")
		s.next = l.restart(s.next)
		l.ok(s.next.Release(ctx, s.target, outcome))
		l.ok(s.next.Release(ctx, s.target, outcome))
		l.wantGuard(s.next.name, "true", "false")
	}
}

// A node gets a new agent with its image, which may be long before deploy/agent is applied again.
func olderPolicyStopsNoTurn(l lab) {
	ctx, v2, p := l.Context(), l.target("2"), l.peer("a", kubernetes.Options{})
	for kind, spec := range map[string]string{
		"validatingadmissionpolicies": fmt.Sprintf(`{
			"matchConstraints":{"resourceRules":[{"apiGroups":[""],"apiVersions":["v1"],"operations":["UPDATE"],"resources":["nodes"],"resourceNames":[%q]}]},
			"validations":[{"reason":"Forbidden","expression":"object.metadata.?annotations.orValue({}).all(key, key.startsWith('osupgrade/'))"}]}`, p.name),
		"validatingadmissionpolicybindings": `{"policyName":"older","validationActions":["Deny"]}`,
	} {
		l.ok(l.Client.Core.RESTClient().Post().AbsPath("/apis/admissionregistration.k8s.io/v1", kind).SetHeader("Content-Type", "application/json").
			Body(fmt.Appendf(nil, `{"metadata":{"name":"older"},"spec":%s}`, spec)).Do(ctx).Error())
	}
	testkube.Eventually(l, func() error {
		if err := l.send(l.Config(testkube.Admin), http.MethodPatch, "/api/v1/nodes/"+p.name, `{"metadata":{"annotations":{"a":"b"}}}`); !testkube.RefusedByPolicy(err) {
			return fmt.Errorf("the policy is not in force: %w", err)
		}
		return nil
	})
	l.ok(p.Acquire(ctx, v2))
	l.wantCordon(p.name, true)
	l.wantGuard(p.name, "", "")
	l.ok(p.Release(ctx, v2, reboot.Succeeded))
	l.wantNoTurn(p.name)
}

// startDeleting leaves the Node as Karpenter's finalizer does.
func (l lab) startDeleting(node string) {
	l.PatchNode(l, node, `{"metadata":{"finalizers":["karpenter.sh/termination"]}}`)
	l.DeleteNode(l, node)
}

func leavingNodeTakesNoTurn(l lab) {
	ctx, v2 := l.Context(), l.target("2")
	deleted := l.peer("deleted", kubernetes.Options{})
	l.startDeleting(deleted.name)
	l.wantWait(deleted.Acquire(ctx, v2), reboot.ReasonNode, "is being deleted")
	for i, taint := range []string{"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"} {
		p := l.peer(fmt.Sprint(i), kubernetes.Options{})
		l.ok(p.Acquire(ctx, v2))
		l.PatchNode(l, p.name, fmt.Sprintf(`{"spec":{"taints":[{"key":%q,"effect":"NoSchedule"}]}}`, taint))
		l.wantWait(p.Acquire(ctx, v2), reboot.ReasonNode, taint)
		l.wantNoTurn(p.name)
	}
}

func leavingNodeHaltsNothing(l lab) {
	ctx, s := l.Context(), l.soaking("a")
	l.startDeleting(s.canary.name)
	l.ok(s.look(l, "its pods were evicted"))
	l.ok(s.next.Acquire(ctx, s.target))

	l.startDeleting(s.next.name)
	l.ok(s.next.Release(ctx, s.target, reboot.FellBack))
	l.ok(l.peer("third", kubernetes.Options{}).Acquire(ctx, s.target))
}

// An image that kills its nodes looks the same where dead Nodes are deleted automatically.
func vanishedNodes(l lab) {
	ctx, at, count := l.Context(), new(clock), 0
	for _, target := range []reboot.Target{l.proven(l.prefix + "proved"), l.target(l.prefix + "new")} {
		join := func() peer {
			count++
			return l.peer(fmt.Sprint(count), kubernetes.Options{Clock: at.now})
		}
		next := join()
		vanish := func() {
			l.ok(next.Acquire(ctx, target))
			gone := next.name
			l.DeleteNode(l, gone)
			at.ahead += time.Hour
			next = join()
			reason := reboot.ReasonLock
			if target.Version == l.prefix+"new" {
				reason = reboot.ReasonCanary
			}
			l.wantWaitSoon(next, target, reason, gone)
		}
		if target.Version == l.prefix+"proved" {
			vanish()
			l.takesATurn(next, target)
		}
		for range 3 {
			vanish()
		}
		l.wantWait(next.Acquire(ctx, target), reboot.ReasonHalted, "deleted")
		l.resume(target.Version)
		vanish()
		l.takesATurn(next, target)
	}
}
