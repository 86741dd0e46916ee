package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/fleet/job"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/internal/testkit/testlock"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// trialCase starts from a node with a DaemonSet's pod, cni, and a static one, etcd. Both work in
// the trial unless the case says otherwise.
type trialCase struct {
	before, after func(*kubelet)
	// want is empty for a trial that is confirmed.
	want state.Reason
	says string
}

func (l lab) runTrials(cases map[string]trialCase) {
	for name, c := range cases {
		node, settings, boot := l.prefix+strings.ReplaceAll(name, " ", "-"), config.Default(), "old"
		settings.Reboot.Kubernetes.Kubeconfig = l.TempDir() + "/none"
		l.AddNode(l, node)
		k := l.kubeletOf(node, &settings, new(time.Time), func() string { return boot })
		k.addPod("cni", "1", k.running(time.Hour))
		k.addPod("etcd", "", k.running(time.Hour))
		k.write("var/log/containers/"+k.podName("etcd")+"_kube-system_etcd-"+containerID+".log", "")
		if c.before != nil {
			c.before(k)
		}
		var noted state.Arming
		l.ok(health.NoteDuties(l.Context(), &noted, k.duty))

		boot = "new"
		k.start()
		k.report("cni", k.running(9*time.Minute))
		k.report("etcd", k.running(9*time.Minute))
		c.after(k)
		var got state.Reason
		err := health.CheckOf(k.duty, noted, k.duty.Config).Run(l.Context())
		if failure, failed := errors.AsType[*health.Failure](err); failed {
			got = cmp.Or(failure.Reason, state.Checks)
			err = fmt.Errorf("%w %v", err, failure.Lines)
		}
		if got != c.want || !strings.Contains(fmt.Sprint(err), c.says) {
			l.Errorf("%s: got %q (%v), want %q (%s)", name, got, err, c.want, c.says)
		}
	}
}

func cniCrashes(k *kubelet) { k.report("cni", k.crashing()) }

func (k *kubelet) useOurKubeconfig(coordinator config.Coordinator) {
	r := &k.settings.Reboot
	r.Coordinator, r.Kubernetes.Kubeconfig, r.Kubernetes.Node = coordinator, k.l.Kubeconfig(k.l, testkube.Agent), k.node
}

func moveKubeconfig(to string) func(*kubelet) {
	return func(k *kubelet) {
		k.write(to, "")
		k.l.ok(os.Rename(k.path(kubeadmKubeconfig), k.path(to)))
	}
}

// kubeletProcess names a kubeconfig in no usual place.
func kubeletProcess(uid string) func(*kubelet) {
	return func(k *kubelet) {
		moveKubeconfig("srv/kubeconfig")(k)
		k.write("proc/5/comm", "kubelet\n")
		k.write("proc/5/cmdline", "/usr/bin/kubelet\x00--v\x002\x00--fail-swap-on\x00--kubeconfig\x00/srv/kubeconfig\x00")
		k.write("proc/5/status", "Uid:"+strings.Repeat("\t"+uid, 4)+"\n")
		k.l.ok(errors.Join(os.Symlink(k.path(""), k.path("proc/5/root")), os.Symlink("/usr/bin/kubelet", k.path("proc/5/exe"))))
	}
}

func brokenPodsFailTheTrial(l lab) {
	cni := func(status func(*kubelet) corev1.PodStatus) func(*kubelet) {
		return func(k *kubelet) { k.report("cni", status(k)) }
	}
	l.runTrials(map[string]trialCase{
		"crash loop":  {after: cniCrashes, want: state.Checks, says: "keeps crashing: cni exited with 1"},
		"k3s":         {before: moveKubeconfig("var/lib/rancher/k3s/agent/kubelet.kubeconfig"), after: cniCrashes, want: state.Checks},
		"rke2":        {before: moveKubeconfig("var/lib/rancher/rke2/agent/kubelet.kubeconfig"), after: cniCrashes, want: state.Checks},
		"own install": {before: kubeletProcess("0"), after: cniCrashes, want: state.Checks},
		"static":      {after: func(k *kubelet) { k.report("etcd", k.crashing()) }, want: state.Checks, says: "[pod:kube-system:etcd]"},
		"stale pod":   {after: cni(func(k *kubelet) corev1.PodStatus { return k.running(time.Hour) }), want: state.Checks, says: "no status from this boot"},
		"stale node":  {after: func(k *kubelet) { l.ReportNode(l, k.node, "old", corev1.ConditionTrue) }, want: state.Checks, says: "[node:ready]"},
		"not ready":   {after: func(k *kubelet) { l.ReportNode(l, k.node, "new", corev1.ConditionFalse) }, want: state.Checks, says: "to be Ready"},
		"no network":  {after: cni(func(k *kubelet) corev1.PodStatus { return k.waiting("ContainerCreating") }), want: state.Checks, says: "has not started"},
		"first run":   {after: cni(func(k *kubelet) corev1.PodStatus { return k.running(30 * time.Second) }), want: state.NoVerdict, says: "less than a minute"},
		"between crashes": {want: state.Checks, says: "has run for only 1m20s", after: cni(func(k *kubelet) corev1.PodStatus {
			return k.afterCrash(k.running(80*time.Second), 90*time.Second, 2*time.Minute)
		})},
		"probe fails": {want: state.Checks, says: "is not Ready", after: cni(func(k *kubelet) corev1.PodStatus {
			status := k.running(9 * time.Minute)
			status.Conditions[0].Status = corev1.ConditionFalse
			return status
		})},
		"manifest is ignored": {want: state.Checks, says: "has a manifest", after: func(k *kubelet) {
			k.write("etc/kubernetes/manifests/etcd.yaml", "kind: Pod\nmetadata: {name: etcd}\n")
			k.deletePod("etcd")
		}},
		"our token has expired": {want: state.Checks, before: func(k *kubelet) { k.useOurKubeconfig(config.CoordinatorKubernetes) }, after: func(k *kubelet) {
			l.ok(os.WriteFile(k.settings.Reboot.Kubernetes.Kubeconfig, l.KubeconfigAt(l, testkube.Agent, l.closedAddress()), 0o600))
			k.restartDuty()
			cniCrashes(k)
		}},
	})
}

func goodReleasesRaiseNoAlarm(l lab) {
	roll := func(status func(*kubelet) corev1.PodStatus) func(*kubelet) {
		return func(k *kubelet) { k.deletePod("cni"); k.addPod("cni", "2", status(k)) }
	}
	pulling := func(k *kubelet) corev1.PodStatus {
		status := k.waiting("ContainerCreating")
		status.Conditions = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue, LastTransitionTime: k.ago(time.Minute)}}
		return status
	}
	everywhere := func(coordinator config.Coordinator, want state.Reason) trialCase {
		return trialCase{
			before: func(k *kubelet) { k.useOurKubeconfig(coordinator) }, want: want,
			after: func(k *kubelet) { cniCrashes(k); k.failEverywhere("cni", 3) },
		}
	}
	l.runTrials(map[string]trialCase{
		"well":               {after: func(*kubelet) {}},
		"deleted":            {after: func(k *kubelet) { k.deletePod("cni") }},
		"manifest removed":   {after: func(k *kubelet) { k.deletePod("etcd") }},
		"rolled":             {after: roll(func(k *kubelet) corev1.PodStatus { return k.running(2 * time.Minute) })},
		"rolled and pulling": {after: roll(pulling)},
		"rolled and broken":  {after: roll((*kubelet).crashing), want: state.NoVerdict, says: "has changed since the arming"},
		"slow pull":          {after: func(k *kubelet) { k.report("cni", pulling(k)) }, want: state.NoVerdict, says: "waits for the image"},
		"registry is down":   {after: func(k *kubelet) { k.report("cni", k.waiting("ImagePullBackOff")) }, want: state.NoVerdict},
		"broken before":      {before: cniCrashes, after: cniCrashes},
		"flapping before":    {before: func(k *kubelet) { k.report("cni", k.afterCrash(k.running(25*time.Second), time.Second, time.Minute)) }, after: cniCrashes},
		"not ready before":   {before: func(k *kubelet) { l.ReportNode(l, k.node, "old", corev1.ConditionFalse) }, after: cniCrashes},
		"a users kubelet":    {before: kubeletProcess("1000"), after: cniCrashes},
		"a few restarts": {after: func(k *kubelet) {
			k.report("cni", k.afterCrash(k.running(70*time.Second), 30*time.Second, 2*time.Minute))
		}},
		"short timeout": {after: func(k *kubelet) {
			k.report("cni", k.running(10*time.Second))
			k.duty.Host.TimeLeft = func() time.Duration { return 0 }
		}},
		"clock was set": {after: func(k *kubelet) { k.report("cni", k.running(9000*time.Hour)); k.runContainer() }},
		"ignored":       {after: func(k *kubelet) { cniCrashes(k); k.settings.Health.Ignore = []string{"pod:kube-system:cni*"} }},
		"broken on all": everywhere(config.CoordinatorKubernetes, ""),
		// With no canary, the other nodes may have the same image.
		"broken on all at once": everywhere(config.CoordinatorNone, state.NoVerdict),
	})
}

func (l lab) closedAddress() string {
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	l.ok(err)
	l.ok(closed.Close())
	return closed.Addr().String()
}

func nodeSpeaksForItself(l lab) {
	reach := func(k *kubelet, address string) {
		k.write(kubeadmKubeconfig, string(l.KubeletKubeconfig(l, k.node, address)))
		k.restartDuty()
	}
	away := func(k *kubelet) { reach(k, l.closedAddress()) }
	awayWithEtcd := func(k *kubelet) { away(k); k.runContainer() }
	l.runTrials(map[string]trialCase{
		"outage":            {after: awayWithEtcd, want: state.NoVerdict, says: "connection refused"},
		"etcd is dead":      {after: away, want: state.Checks, says: "[pod:kube-system:etcd]"},
		"kubelet is dead":   {after: func(k *kubelet) { awayWithEtcd(k); k.stopped.Store(true) }, want: state.Checks, says: "health endpoint"},
		"away throughout":   {before: awayWithEtcd, after: awayWithEtcd},
		"away and no etcd":  {before: awayWithEtcd, after: away, want: state.Checks},
		"away at first":     {before: awayWithEtcd, after: func(k *kubelet) { reach(k, l.Address) }},
		"away then crashes": {before: awayWithEtcd, after: func(k *kubelet) { reach(k, l.Address); cniCrashes(k) }, want: state.NoVerdict},
	})
}

// upgradeWithCNI stops at the verdict of a trial, in which the pod has that status.
func (m *member) upgradeWithCNI(k *kubelet, status func() corev1.PodStatus) {
	m.l.Helper()
	m.Boot()
	k.start()
	k.report("cni", status())
	m.Confirm()
}

func (m *member) fallBack(k *kubelet) {
	m.l.Helper()
	if m.upgradeWithCNI(k, k.crashing); !m.GoingDown {
		m.l.Fatalf("%s: the trial is confirmed", m.name)
	}
	m.Boot()
	k.start()
	if status := m.Status(); len(status.Quarantine) != 1 || m.Version() != "1" {
		m.l.Fatalf("%s: %+v", m.name, status)
	}
}

func (l lab) memberWithCNI(name string, coordinator config.Coordinator) (*member, *kubelet) {
	m := l.memberOf(testmachine.NewWorld(l.T, name+"-"+l.prefix+"0"), name)
	r := &m.Config.Reboot
	if r.Coordinator, r.Kured.Sentinel = coordinator, l.TempDir()+"/reboot-required"; !coordinator.UsesKubernetes() {
		r.Kubernetes.Kubeconfig, r.Kubernetes.Node = l.TempDir()+"/none", ""
	}
	k := m.withKubelet()
	k.failEverywhere("cni", 1) // a drain asks whether it exists
	k.addPod("cni", "1", k.running(time.Hour))
	return m, k
}

func crashingPodUnderEachCoordinator(l lab) {
	m, k := l.memberWithCNI("kubernetes", config.CoordinatorKubernetes)
	m.runToReboot()
	m.fallBack(k)
	m.runUntil(reboot.RolledBack, "")
	m.wantHalt(true)

	m, k = l.memberWithCNI("none", config.CoordinatorNone)
	m.runToReboot()
	m.fallBack(k)

	m, k = l.memberWithCNI("kured", config.CoordinatorKured)
	m.runUntil(reboot.Waiting, reboot.ReasonOperator)
	m.fallBack(k)

	m, k = l.memberWithCNI("flatcar", config.CoordinatorFlatcar)
	m.runUntil(reboot.Waiting, reboot.ReasonLock)
	flatcarPeer{peer: peer{name: m.name}, l: l}.set("annotations", flatcarPrefix+"reboot-ok", "true")
	m.runToReboot()
	m.fallBack(k)
	m.runUntil(reboot.RolledBack, reboot.ReasonHeld)

	m, k = l.memberWithCNI("fleetlock", config.CoordinatorFleetLock)
	lock := testlock.Start(l, 423)
	m.Config.Reboot.FleetLock = config.FleetLock{URL: lock.URL, ID: "me"}
	m.runToReboot()
	m.fallBack(k)
	if m.runUntil(reboot.RolledBack, reboot.ReasonHeld); lock.Holder() != "me" {
		l.Fatal("it has given its slot back")
	}
}

// A pod that is not back yet at the second arming would be required no longer.
func secondTrialWaitsForThePods(l lab) {
	m, k := l.memberWithCNI("again", config.CoordinatorKubernetes)
	m.runToReboot()
	m.upgradeWithCNI(k, func() corev1.PodStatus { return k.waiting("ErrImagePull") })
	m.Boot()
	k.start()
	k.booted = m.World.Now
	k.duty.Host.Uptime = func() time.Duration { return 2 * time.Minute }
	if r := m.runUntil(reboot.Waiting, reboot.ReasonNode); !strings.Contains(r.For, "pod:kube-system:cni") {
		l.Fatalf("it waits for %s", r.For)
	}
	m.wantHalt(false)
	m.wantInService()
	k.duty.Host.Uptime = func() time.Duration { return m.World.Now.Sub(k.booted) }
	k.report("cni", k.running(0))
	m.runToReboot()
	m.fallBack(k)
}

func soakIsHeldToThePods(l lab) {
	for name, halts := range map[string]bool{"crashes": true, "rolled": false} {
		m, k := l.memberWithCNI(name, config.CoordinatorKubernetes)
		m.withClock(20 * time.Minute).runToReboot()
		m.upgradeWithCNI(k, func() corev1.PodStatus { return k.running(5 * time.Minute) })
		m.runUntil(reboot.Confirming, reboot.ReasonSoak)
		if cniCrashes(k); !halts {
			k.deletePod("cni")
			k.addPod("cni", "2", k.crashing())
		}
		for r := (agent.Report{Pending: m.World.Now}); !r.Pending.IsZero(); r, _ = m.Step(l.Context()) {
			m.World.Now = m.World.Now.Add(3 * time.Minute)
		}
		m.wantHalt(halts)
	}
	l.wantStatus("kubernetes-node failed for pod:kube-system:cni")
}

func fallbackWaitsForKured(l lab) {
	for name, c := range map[string]struct {
		befall func(*kubelet)
		want   string
	}{
		"released": {func(*kubelet) {}, "guard stopped, sentinel"},
		"locked":   {func(k *kubelet) { l.PatchNode(l, k.node, `{"spec":{"unschedulable":true}}`) }, "rebooted"},
		"absent":   {func(k *kubelet) { k.deletePod("kured") }, "rebooted"},
		"dead":     {func(k *kubelet) { k.report("kured", k.crashing()) }, "guard stopped, rebooted, sentinel"},
	} {
		settings := config.Default()
		r := &settings.Reboot
		r.Coordinator, r.Kured.Sentinel, r.Kubernetes.Kubeconfig = config.CoordinatorKured, l.TempDir()+"/reboot-required", l.TempDir()+"/none"
		l.AddNode(l, l.prefix+name)
		k := l.kubeletOf(l.prefix+name, &settings, new(time.Time), func() string { return "boot" })
		k.addPod("kured", "1", k.running(9*time.Minute))
		c.befall(k)
		// Each look takes five minutes, and the shutdown comes after an hour.
		ctx, shutDown := context.WithCancel(l.Context())
		k.duty.Host.Clock = func() time.Time {
			if *k.now = k.now.Add(5 * time.Minute); k.now.Sub(k.booted) > 2*time.Hour {
				shutDown()
			}
			return *k.now
		}
		var story []string
		l.ok(agent.Fallback{
			Cluster: k.duty, Interval: time.Millisecond, StopGuard: func() { story = append(story, "guard stopped") },
			Reboot: func(context.Context) error { story = append(story, "rebooted"); return nil },
		}.Run(ctx))
		if _, err := os.Stat(r.Kured.Sentinel); err == nil {
			story = append(story, "sentinel")
		}
		if shutDown(); !slices.Equal(story, strings.Split(c.want, ", ")) {
			l.Errorf("%s: %v, want %s", name, story, c.want)
		}
	}
}

func jobUncordonsOnlyAReadyNode(l lab) {
	node := l.prefix + "node"
	l.AddNode(l, node)
	bootID, err := live.BootID()
	l.ok(err)
	drain, err := job.NewDrain(l.Config(testkube.Agent), node, reboot.DrainOptions{})
	l.ok(err)
	drain.Interval, drain.Patience = time.Millisecond, 0
	run := func(outcome api.Outcome, exit fault.Kind) int {
		return drain.Around(l.Context(), job.Request{}, func(r job.Request) job.Answer {
			if r.StageOnly {
				return job.Answer{Result: api.Result{Outcome: outcome}}
			}
			return job.Answer{Exit: int(exit)}
		}).Exit
	}
	run(api.Staged, fault.RebootPending)
	for _, c := range []struct {
		bootID string
		ready  corev1.ConditionStatus
		exit   int
	}{{"before", corev1.ConditionTrue, 4}, {bootID, corev1.ConditionFalse, 4}, {bootID, corev1.ConditionTrue, 0}} {
		l.ReportNode(l, node, c.bootID, c.ready)
		if exit := run(api.Confirmed, 0); exit != c.exit {
			l.Fatalf("%+v: exit %d", c, exit)
		}
		l.wantCordon(node, c.exit != 0)
	}
}
