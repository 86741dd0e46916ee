package kubenode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// annotationEtcdTurn is the lock between etcd's members. It is on their Nodes, not in a Lease, because the account
// that Elemental gives the job may not use Leases.
const (
	annotationEtcdTurn = "osupgrade/etcd-turn"
	asking             = "asking"
	granted            = "granted"
)

// Admit returns a *reboot.Wait if the node must not go down now, even though it has the turn. After it succeeds,
// no other member of etcd is admitted until EndTurn.
func (n *Node) Admit(ctx context.Context, node *corev1.Node) error {
	err := Staying(node)
	if err == nil {
		err = n.takeEtcdTurn(ctx, node)
	}
	if _, waits := errors.AsType[*reboot.Wait](err); waits && n.last != nil && n.last.Annotations[annotationEtcdTurn] != "" {
		// Remove our mark, because the member that we wait for may need a turn to recover.
		if err := n.markEtcdTurn(ctx, ""); err != nil {
			return err
		}
	}
	return err
}

// takeEtcdTurn marks its own Node before it reads the others. Of two members that
// ask together, at least one therefore sees the other's mark, and waits.
func (n *Node) takeEtcdTurn(ctx context.Context, node *corev1.Node) error {
	if isMember, err := n.isMember(ctx, node); err != nil || !isMember {
		return err
	}
	hasTurn := node.Annotations[annotationEtcdTurn] == granted
	if err := n.awaitMembers(ctx, hasTurn); err != nil || hasTurn {
		return err
	}
	if err := n.markEtcdTurn(ctx, asking); err != nil {
		return err
	}
	if err := n.AwaitMembers(ctx); err != nil {
		return err
	}
	return n.markEtcdTurn(ctx, granted)
}

func (n *Node) markEtcdTurn(ctx context.Context, mark string) error {
	_, err := n.Edit(ctx, func(_ *corev1.Node, f *Fields) { kube.Set(f.Annotations, annotationEtcdTurn, mark) })
	return err
}

// AwaitMembers returns a *reboot.Wait while another member is down or has a turn. It writes nothing.
func (n *Node) AwaitMembers(ctx context.Context) error { return n.awaitMembers(ctx, false) }

func (n *Node) awaitMembers(ctx context.Context, hasTurn bool) error {
	return n.firstAwaited(ctx, func(m member, all []member) string { return m.awaited(all, hasTurn) })
}

// NameDownMember is for a member of etcd that waits for a slot or a canary. If another member is down, it returns
// a wait that says so, because that may need a person. On other nodes it returns wait and makes no request.
func (n *Node) NameDownMember(ctx context.Context, wait error) error {
	if n.last == nil || !HasMemberRole(n.last) {
		return wait
	}
	return cmp.Or(n.firstAwaited(ctx, member.awaitedBack), wait)
}

func (n *Node) firstAwaited(ctx context.Context, awaited func(member, []member) string) error {
	members, err := n.members(ctx)
	if err != nil {
		return err
	}
	for _, m := range members {
		if what := awaited(m, members); what != "" && m.Name != n.Name {
			return &reboot.Wait{Reason: reboot.ReasonQuorum, For: what, Retry: 30 * time.Second}
		}
	}
	return nil
}

// awaitedBack returns the text for "waiting for ..." if the member is down, and otherwise "".
func (m member) awaitedBack(all []member) string {
	down := m.whyDown(all)
	if down == "" {
		return ""
	}
	return fmt.Sprintf("a member of etcd to come back: %s %s. If it stays down, repair it, or remove it from etcd and then delete its Node", m.Name, down)
}

// awaited returns the text for "waiting for ..." if the member blocks this node, and otherwise "". A member that
// is only asking does not block the node that has the turn.
func (m member) awaited(all []member, hasTurn bool) string {
	mark := m.Annotations[annotationEtcdTurn]
	blocks := mark == granted || mark != "" && !hasTurn
	switch back := m.awaitedBack(all); {
	case back != "":
		return back
	case blocks && m.Labels[kube.LabelClaim] != "": // it runs an agent, which reports what it does
		return fmt.Sprintf("etcd member %s to end its turn. `osupgrade fleet status` says what it is doing", m.Name)
	case blocks:
		return fmt.Sprintf("etcd member %s to end its turn. If nothing is upgrading it any more, run `kubectl annotate node %[1]s %s-`", m.Name, annotationEtcdTurn)
	}
	return ""
}
