package fleet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/cluster"
)

// kubelet plays a node's kubelet: it reports to the real API server, and leaves files on the host.
type kubelet struct {
	l    lab
	node string
	duty *cluster.Duty
	// now is the node's clock.
	now      *time.Time
	booted   time.Time
	bootID   func() string
	stopped  atomic.Bool
	settings *config.Config
}

const kubeadmKubeconfig = "etc/kubernetes/kubelet.conf"

// kubeletOf begins an hour after the boot, on a Node that is Ready.
func (l lab) kubeletOf(node string, settings *config.Config, now *time.Time, bootID func() string) *kubelet {
	*now = time.Now().Truncate(time.Second)
	k := &kubelet{l: l, node: node, now: now, booted: now.Add(-time.Hour), bootID: bootID, settings: settings}
	healthz := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if k.stopped.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	l.Cleanup(healthz.Close)
	k.duty = &cluster.Duty{
		Config: func() (config.Config, error) { return *settings, nil },
		Host: cluster.Host{
			Root: l.TempDir(), HealthURL: healthz.URL, BootID: func() (string, error) { return bootID(), nil },
			Uptime: func() time.Duration { return now.Sub(k.booted) }, Clock: func() time.Time { return *now },
			TimeLeft: func() time.Duration { return time.Minute },
		},
	}
	k.write(kubeadmKubeconfig, string(l.KubeletKubeconfig(l, node, l.Address)))
	l.ReportNode(l, node, bootID(), corev1.ConditionTrue)
	return k
}

// withKubelet holds the member's trials to its Node and pods.
func (m *member) withKubelet() *kubelet {
	k := m.l.kubeletOf(m.name, &m.Config, &m.World.Now, m.BootID)
	m.Cluster = k.duty
	return k
}

func (k *kubelet) path(name string) string { return filepath.Join(k.duty.Host.Root, name) }

func (k *kubelet) write(name, content string) {
	k.l.ok(os.MkdirAll(filepath.Dir(k.path(name)), 0o755))
	k.l.ok(os.WriteFile(k.path(name), []byte(content), 0o600))
}

// start reports a Ready Node, and lets the ten minutes of a trial pass.
func (k *kubelet) start() {
	k.booted, *k.now = *k.now, k.now.Add(10*time.Minute)
	k.l.ok(os.RemoveAll(k.path("proc")))
	k.l.ReportNode(k.l, k.node, k.bootID(), corev1.ConditionTrue)
}

func (k *kubelet) ago(d time.Duration) metav1.Time { return metav1.NewTime(k.now.Add(-d)) }

// podName is also the DaemonSet's, and a static pod's is made the same way.
func (k *kubelet) podName(name string) string { return name + "-" + k.node }

func (k *kubelet) addPod(name, revision string, status corev1.PodStatus) {
	k.l.AddPod(k.l, k.node, k.podName(name), func(p *corev1.Pod) {
		p.Namespace, p.Spec.Containers[0].Name, p.Labels[appsv1.DefaultDaemonSetUniqueLabelKey] = "kube-system", name, revision
		p.OwnerReferences[0].Kind = "DaemonSet"
		if name == "etcd" {
			p.OwnerReferences, p.Annotations = nil, map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
		}
	})
	k.report(name, status)
}

func (k *kubelet) deletePod(name string) {
	k.l.ok(k.l.Client.Core.Pods("kube-system").Delete(k.l.Context(), k.podName(name), metav1.DeleteOptions{}))
}

func (k *kubelet) report(name string, status corev1.PodStatus) {
	k.l.Helper()
	pods := k.l.Client.Core.Pods("kube-system")
	pod, err := pods.Get(k.l.Context(), k.podName(name), metav1.GetOptions{})
	k.l.ok(err)
	status.Phase, status.QOSClass, status.ContainerStatuses[0].Name = corev1.PodRunning, pod.Status.QOSClass, name
	pod.Status = status
	_, err = pods.UpdateStatus(k.l.Context(), pod, metav1.UpdateOptions{})
	k.l.ok(err)
}

var containerID = strings.Repeat("c", 64)

// running is the status of a pod that has been Ready for that long.
func (k *kubelet) running(d time.Duration) corev1.PodStatus {
	return corev1.PodStatus{
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: k.ago(d)}},
		ContainerStatuses: []corev1.ContainerStatus{{
			ContainerID: "containerd://" + containerID, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: k.ago(d)}},
		}},
	}
}

func (k *kubelet) waiting(reason string) corev1.PodStatus {
	return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}}
}

// afterCrash adds a run of that length, which ended that long ago.
func (k *kubelet) afterCrash(status corev1.PodStatus, ran, ago time.Duration) corev1.PodStatus {
	c := &status.ContainerStatuses[0]
	c.RestartCount, c.LastTerminationState.Terminated = 4, &corev1.ContainerStateTerminated{ExitCode: 1, StartedAt: k.ago(ago + ran), FinishedAt: k.ago(ago)}
	return status
}

func (k *kubelet) crashing() corev1.PodStatus {
	return k.afterCrash(k.waiting("CrashLoopBackOff"), time.Second, time.Minute)
}

// runContainer gives the container a process, which began a minute after the boot.
func (k *kubelet) runContainer() {
	k.write("proc/7/cgroup", "0::/kubepods.slice/kubepods-pod0f0f0f0f_0f0f_0f0f_0f0f_0f0f0f0f0f0f.slice/cri-containerd-"+containerID+".scope\n")
	k.write("proc/7/stat", fmt.Sprintf("7 (app) S%s 6000%s\n", strings.Repeat(" 0", 18), strings.Repeat(" 0", 30)))
}

// failEverywhere makes the pod's DaemonSet, which is Ready on none of its nodes.
func (k *kubelet) failEverywhere(name string, nodes int32) {
	labels, sets := map[string]string{"app": name}, k.l.Client.Apps.DaemonSets("kube-system")
	set, err := sets.Create(k.l.Context(), &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: k.podName(name)}, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: name, Image: name}}}},
	}}, metav1.CreateOptions{})
	k.l.ok(err)
	set.Status.DesiredNumberScheduled = nodes
	_, err = sets.UpdateStatus(k.l.Context(), set, metav1.UpdateOptions{})
	k.l.ok(err)
}

// restartDuty forgets the connections, as a reboot does.
func (k *kubelet) restartDuty() { k.duty = &cluster.Duty{Host: k.duty.Host, Config: k.duty.Config} }
