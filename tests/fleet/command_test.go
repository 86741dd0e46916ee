package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func fleetCommands(l lab) {
	first := l.member("bad")
	first.runUntil(reboot.RolledBack, "")
	bad := first.World.Tag
	fleet := func(user testkube.User, args ...string) rig.Output {
		return rig.Run(l, slices.Concat([]string{"fleet", "--kubeconfig", l.Kubeconfig(l, user)}, args)...)
	}
	halted := func() bool {
		status := rig.Decode[rollout.Status](l, fleet(testkube.Agent, "status", "--json").Want(l, 0))
		return slices.ContainsFunc(status.Halts, func(h kube.Halt) bool { return h.Version == bad && h.Node == first.name })
	}
	fleet(testkube.Admin, "status").Want(l, 0, "Halted: "+bad, first.name+": "+bad+" failed (no-boot)")

	fleet(testkube.Admin, "pause").Want(l, 0, "no node starts a turn")
	fleet(testkube.Admin, "pause", "--json").Want(l, 0, `"already-paused"`)
	fleet(testkube.Admin, "status").Want(l, 0, "Paused: since")
	fleet(testkube.Admin, "resume").Want(l, 0, "the pause is over, but the halts on", bad)

	fleet(testkube.Admin, "resume", "9.9").Want(l, 2, "is not halted")
	fleet(testkube.Agent, "resume", bad).Want(l, 1, "forbidden")
	if !halted() {
		l.Fatal("the halt is gone")
	}
	fleet(testkube.Admin, "resume", bad).Want(l, 0, "lifted the halt on "+bad)
	if halted() {
		l.Fatal("the halt is still there")
	}
	fleet(testkube.Admin, "status", "--context", "absent").Want(l, 2, "absent")
}

func serviceAccountHasTheRights(l lab) {
	cluster, name := l.Config(testkube.Agent), l.prefix+"node"
	cluster.BearerToken = strings.TrimSpace(l.Kubectl(l, "create", "token", "agent", "--namespace=osupgrade"))
	l.AddNode(l, name)
	c, err := kubernetes.New(cluster, kubernetes.Options{Node: name, Group: l.prefix + "group"})
	l.ok(err)
	l.ok(c.Acquire(l.Context(), l.target("2")))
	l.wantCordon(name, true)
	l.ok(c.Release(l.Context(), l.target("2"), reboot.Succeeded))
	l.wantCordon(name, false)
}

// A node that has fallen back runs a released agent, which uses the same Leases.
func releasedClaims(l lab) {
	ctx, v2, at := l.Context(), l.proven("2"), new(clock)
	// Status lists only the oldest turns, and the other tests have left theirs.
	l.Kubectl(l, "delete", "leases", "--namespace=osupgrade", "--selector=osupgrade/lease=slot", "--wait=false")
	old, next := l.peer("old", kubernetes.Options{}), l.peer("next", kubernetes.Options{Clock: at.now})
	slot := kube.NewSlot(next.options.Group, 0).Name
	// An older agent keeps the annotations that it does not know, here those of an earlier holder.
	l.ok(l.Client.Core.RESTClient().Post().AbsPath(leasesPath).SetHeader("Content-Type", "application/json").Body(fmt.Appendf(nil,
		`{"metadata":{"name":%q,"labels":{"osupgrade/lease":"slot","osupgrade/group":%q},
		"annotations":{"osupgrade/format":"1","osupgrade/queue":"3","osupgrade/stage":"earlier/trying","osupgrade/digest":%q}},
		"spec":{"holderIdentity":%q,"acquireTime":"2026-01-02T12:00:00.000000Z"}}`, slot, next.options.Group, v2.Digest, old.name)).Do(ctx).Error())
	l.wantWait(next.Acquire(ctx, v2), reboot.ReasonLock, "held by "+old.name)
	l.DeleteNode(l, old.name)
	l.wantWaitSoon(next, v2, reboot.ReasonLock, "deleted node")
	l.ok(next.Acquire(ctx, v2))

	bad := l.target(l.prefix + "bad")
	l.ok(l.peer("failed", kubernetes.Options{}).Release(ctx, bad, reboot.FellBack))
	for _, release := range testenv.Releases {
		rig.Capture(l, exec.Command(release.Binary(l), "fleet", "status", "--kubeconfig", l.Kubeconfig(l, testkube.Agent))).
			Want(l, 0, next.name+" holds "+slot, "Halted: "+bad.Version)
	}
}

func watchShowsEachChange(l lab) {
	p := l.peer("a", kubernetes.Options{})
	watch := rig.Command(l, "fleet", "status", "--watch", "--json", "--kubeconfig", l.Kubeconfig(l, testkube.Admin))
	out, err := watch.StdoutPipe()
	l.ok(errors.Join(err, watch.Start()))
	statuses := json.NewDecoder(out)
	for _, want := range []reboot.State{reboot.Idle, reboot.Staging} {
		var status rollout.Status
		l.ok(statuses.Decode(&status))
		if !slices.ContainsFunc(status.Nodes, func(n rollout.Node) bool { return n.Name == p.name && n.State == want }) {
			l.Errorf("%s is not %s in %+v", p.name, want, status.Nodes)
		}
		l.ok(p.Report(l.Context(), reboot.Status{State: reboot.Staging}))
	}
	l.ok(watch.Process.Signal(os.Interrupt))
	_, err = io.Copy(io.Discard, out)
	l.ok(errors.Join(err, watch.Wait()))
}
