package fleet

import (
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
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
