package fleet

import (
	"fmt"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/flatcar"
)

const flatcarPrefix = "flatcar-linux-update.v1.flatcar-linux.net/"

// flatcarPeer is a node whose operator the test plays.
type flatcarPeer struct {
	peer
	l    lab
	keys string
}

func (l lab) flatcarPeer(name, prefix string) flatcarPeer {
	l.AddNode(l, l.prefix+name)
	c, err := flatcar.New(l.Config(testkube.Agent), flatcar.Options{Node: l.prefix + name, Prefix: prefix})
	l.ok(err)
	return flatcarPeer{peer{Coordinator: c, name: l.prefix + name}, l, prefix}
}

func (p flatcarPeer) set(kind, key, value string) {
	p.l.PatchNode(p.l, p.name, fmt.Sprintf(`{"metadata":{%q:{%q:%q}}}`, kind, key, value))
}

func (p flatcarPeer) want(needed, inProgress string, cordoned bool) {
	p.l.Helper()
	node := p.l.Node(p.l, p.name)
	if node.Annotations[p.keys+"reboot-needed"] != needed || node.Labels[p.keys+"reboot-needed"] != needed ||
		node.Annotations[p.keys+"reboot-in-progress"] != inProgress || node.Spec.Unschedulable != cordoned {
		p.l.Fatalf("cordoned: %v, with %v and %v", node.Spec.Unschedulable, node.Labels, node.Annotations)
	}
}

func flatcarHandshake(l lab) {
	ctx, v2 := l.Context(), l.target("2")
	for i, prefix := range []string{flatcarPrefix, "container-linux-update.v1.coreos.com/"} {
		p := l.flatcarPeer(fmt.Sprint(i), prefix)
		l.ok(p.Report(ctx, reboot.Status{State: reboot.Waiting, OS: "debian", Version: "12 (bookworm)", NextVersion: "2", Checked: time.Unix(1700000000, 0)}))
		p.want("false", "false", false)
		node := l.Node(l, p.name)
		if node.Labels[prefix+"version"] != "12_bookworm" || node.Labels[prefix+"id"] != "debian" || node.Annotations[prefix+"new-version"] != "2" ||
			node.Annotations[prefix+"status"] != "UPDATE_STATUS_UPDATED_NEED_REBOOT" || node.Annotations[prefix+"last-checked-time"] != "1700000000" {
			l.Fatal(node.Labels, node.Annotations)
		}

		l.wantWait(p.Acquire(ctx, v2), reboot.ReasonLock, "reboot-ok=true")
		p.want("true", "false", false)
		p.set("annotations", prefix+"reboot-ok", "true")
		l.ok(p.Acquire(ctx, v2))
		l.ok(p.Report(ctx, reboot.Status{State: reboot.Confirming}))
		p.want("true", "true", true)

		l.wantWait(p.Release(ctx, v2, reboot.Succeeded), reboot.ReasonOperator, "reboot-ok=false")
		l.wantWait(p.Acquire(ctx, l.target("3")), reboot.ReasonOperator, "reboot-ok=false")
		p.want("false", "false", true)
		p.set("annotations", prefix+"reboot-ok", "false")
		l.ok(p.Release(ctx, v2, reboot.Succeeded))
		p.want("false", "false", false)
	}
}

func flatcarNearMiss(l lab) {
	ctx, v2, p := l.Context(), l.target("2"), l.flatcarPeer("a", flatcarPrefix)
	p.set("labels", p.keys+"before-reboot", "true")
	p.set("annotations", "example.org/right", "true")
	for value, says := range map[string]string{`"true"`: "`\"true\"`, with the quotes", "True": "`True`, with capitals", "true\n": "`true\\n`, with more around it"} {
		p.set("annotations", "example.org/backup", value)
		l.wantWait(p.Acquire(ctx, v2), reboot.ReasonOperator, "annotations: example.org/backup is "+says+", and the operator accepts only `true`")
	}
	p.set("annotations", p.keys+"reboot-paused", "true")
	l.wantWait(p.Acquire(ctx, v2), reboot.ReasonOperator, "reboot-paused")
}

func flatcarFallback(l lab) {
	ctx, bad, p := l.Context(), l.target("bad"), l.flatcarPeer("a", flatcarPrefix)
	l.wantWait(p.Acquire(ctx, bad), reboot.ReasonLock, "")
	p.set("annotations", p.keys+"reboot-ok", "true")
	l.ok(p.Acquire(ctx, bad))
	l.wantWait(p.Release(ctx, bad, reboot.FellBack), reboot.ReasonHeld, "repair --release")
	p.want("true", "true", true)
	l.ok(p.Release(ctx, bad, reboot.Cancelled))
	p.want("false", "false", false)
}

func flatcarNoVerdict(l lab) {
	ctx, v2, p := l.Context(), l.target("2"), l.flatcarPeer("a", flatcarPrefix)
	l.wantWait(p.Acquire(ctx, v2), reboot.ReasonLock, "")
	p.set("annotations", p.keys+"reboot-ok", "true")
	l.ok(p.Acquire(ctx, v2))
	l.ok(p.Release(ctx, v2, reboot.NoVerdict))
	p.want("true", "true", false)
	l.ok(p.Acquire(ctx, v2))
	l.wantWait(p.Release(ctx, v2, reboot.NodeFault), reboot.ReasonOperator, "reboot-ok=false")
	p.want("false", "false", true)
}
