package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/host/health"
)

const (
	// steadyAfter is how long a container must have run. A pod with no readiness probe is Ready
	// between its crashes, and one that cannot reach the API server commonly crashes after 30 seconds.
	steadyAfter = time.Minute
	// After a crash, a container must run twice as long as it did before, up to steadyAfterCrash.
	steadyAfterCrash = 3 * time.Minute
	// readyAfter is how long its readiness probes must have passed.
	readyAfter = 20 * time.Second
)

// podState is ordered from best to worst.
type podState int

const (
	working podState = iota
	young            // Ready with no crash, but only just started
	delayed          // in a state that may resolve itself, such as a pull
	broken
)

// finding has a problem that completes "pod NAME ...".
type finding struct {
	state   podState
	problem string
}

var stale = finding{broken, "has no status from this boot"}

func daemonSetOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" {
		return owner.Name
	}
	return ""
}

func isStatic(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

// lineOf returns a pod's name for health.ignore, which is the same on every node and for each replacement of
// the pod. It returns "" unless the pod is static or belongs to a DaemonSet.
func lineOf(pod *corev1.Pod) string {
	name := daemonSetOf(pod)
	if isStatic(pod) {
		name = strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)
	}
	if name == "" {
		return ""
	}
	return health.Line("pod", pod.Namespace, name)
}

func factsOf(pod *corev1.Pod) map[string]string {
	if isStatic(pod) {
		return map[string]string{factStatic: pod.Name}
	}
	return map[string]string{factRevision: pod.Labels[appsv1.DefaultDaemonSetUniqueLabelKey]}
}

// moment is the time of one check, and the containers that the kernel runs at that time.
type moment struct {
	now     time.Time
	uptime  time.Duration
	running running
}

func (m moment) since(t metav1.Time) time.Duration { return m.now.Sub(t.Time) }

// inThisBoot reports whether t is after the boot. It allows a second, since the API truncates times.
func (m moment) inThisBoot(t metav1.Time) bool { return m.since(t) <= m.uptime+time.Second }

// age returns how long a container has run, and whether it was started in this boot. It prefers the kernel's
// start time, since the clock may have been set after the container started.
func (m moment) age(c corev1.ContainerStatus) (time.Duration, bool) {
	_, id, _ := strings.Cut(c.ContainerID, "://")
	if started, found := m.running[id]; found {
		return m.uptime - started, true
	}
	return m.since(c.State.Running.StartedAt), m.inThisBoot(c.State.Running.StartedAt)
}

// crash returns the container's last termination, if that run started in this boot. An init container's
// successful exit is not a crash.
func (m moment) crash(c corev1.ContainerStatus, init bool) *corev1.ContainerStateTerminated {
	end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
	if end == nil || !m.inThisBoot(end.StartedAt) || init && end.ExitCode == 0 {
		return nil
	}
	return end
}

// judge returns the worst finding among the pod and its containers.
func (m moment) judge(pod *corev1.Pod) finding {
	ready := condition(pod, corev1.PodReady)
	var worst finding
	for i, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if f := m.judgeContainer(pod, c, i < len(pod.Status.InitContainerStatuses)); f.state > worst.state {
			worst = f
		}
	}
	switch readyFor := m.since(ready.LastTransitionTime); {
	case worst.state > young:
	case ready.Status != corev1.ConditionTrue:
		return finding{broken, "is not Ready" + why(cmp.Or(pod.Status.Reason, ready.Reason), cmp.Or(pod.Status.Message, ready.Message))}
	case worst.state == working && readyFor >= 0 && readyFor < readyAfter:
		return finding{delayed, "has only just turned Ready"}
	}
	return worst
}

func (m moment) judgeContainer(pod *corev1.Pod, c corev1.ContainerStatus, init bool) finding {
	crash, waiting := m.crash(c, init), cmp.Or(c.State.Waiting, &corev1.ContainerStateWaiting{})
	switch {
	case c.State.Running != nil && init && !isSidecar(pod, c.Name):
		return finding{broken, "has not got past its init container " + c.Name}
	case c.State.Running != nil:
		return m.judgeRunning(c, crash)
	case slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"}, waiting.Reason):
		return finding{delayed, "cannot pull the image of " + c.Name + why(waiting.Reason, "")}
	case crash != nil:
		return finding{broken, fmt.Sprintf("keeps crashing: %s exited with %d, and has restarted %d times", c.Name, crash.ExitCode, c.RestartCount)}
	case init && c.State.Terminated != nil && c.State.Terminated.ExitCode == 0:
		return finding{}
	case slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason) && m.hasSandbox(pod):
		// The kubelet reports nothing while it pulls. But it pulls only once the pod has its volumes and its network.
		return finding{delayed, "waits for the image of " + c.Name}
	}
	return finding{broken, "has not started " + c.Name + why(waiting.Reason, waiting.Message)}
}

func (m moment) judgeRunning(c corev1.ContainerStatus, crash *corev1.ContainerStateTerminated) finding {
	age, fresh := m.age(c)
	switch {
	case !fresh:
		return stale
	case crash != nil && age < min(max(steadyAfter, 2*crash.FinishedAt.Sub(crash.StartedAt.Time)), steadyAfterCrash):
		return finding{broken, fmt.Sprintf("keeps crashing: %s exited with %d, and has run for only %s since", c.Name, crash.ExitCode, age.Round(time.Second))}
	case age < steadyAfter:
		return finding{young, "has run for less than a minute"}
	}
	return finding{}
}

// hasSandbox reports whether the pod's sandbox exists. It looks at the processes too, since some kubelets set
// the condition only after the pull.
func (m moment) hasSandbox(pod *corev1.Pod) bool {
	_, found := m.running[cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID))]
	sandbox := condition(pod, corev1.PodReadyToStartContainers)
	return found || sandbox.Status == corev1.ConditionTrue && m.inThisBoot(sandbox.LastTransitionTime)
}

func isSidecar(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == name && c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
	})
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func why(reason, message string) string {
	if reason == "" {
		return ""
	}
	return " (" + text.Line(text.Clip(strings.TrimSuffix(reason+": "+message, ": "), 200)) + ")"
}
