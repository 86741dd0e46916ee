package kubenode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/kubectl/pkg/drain"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// drainClient is the part of a clientset that listing pods uses.
// A whole one would link every API group into the binary.
type drainClient struct {
	kubernetes.Interface
	client *kube.Client
	core   coreclient.CoreV1Interface
}

func (c drainClient) CoreV1() coreclient.CoreV1Interface { return c.core }
func (c drainClient) AppsV1() appsclient.AppsV1Interface { return trustingApps{c.client.Apps} }

// trustingApps takes a pod's DaemonSet to exist if it may not be read, as with a kubelet's credentials.
type trustingApps struct{ appsclient.AppsV1Interface }

func (a trustingApps) DaemonSets(namespace string) appsclient.DaemonSetInterface {
	return trustingDaemonSets{a.AppsV1Interface.DaemonSets(namespace)}
}

type trustingDaemonSets struct{ appsclient.DaemonSetInterface }

func (d trustingDaemonSets) Get(ctx context.Context, name string, o metav1.GetOptions) (*appsv1.DaemonSet, error) {
	found, err := d.DaemonSetInterface.Get(ctx, name, o)
	if apierrors.IsForbidden(err) {
		return new(appsv1.DaemonSet), nil
	}
	return found, err
}

// Drain makes one round of evictions on the cordoned Node. While pods remain, it returns a *reboot.Wait that names
// them and what blocks them. It does not use kubectl's loop, which blocks and reports only to a terminal.
func (n *Node) Drain(ctx context.Context, o reboot.DrainOptions) error {
	if o.Skip {
		return nil
	}
	helper := &drain.Helper{
		Ctx: ctx, Client: drainClient{client: n.Client, core: inNamespaces(n.Core, o.NamespaceSelector)}, Out: io.Discard, ErrOut: io.Discard,
		PodSelector: o.PodSelector, SkipWaitForDeleteTimeoutSeconds: int(o.Patience.Seconds()),
		Force: o.Force, DeleteEmptyDirData: o.DeleteEmptyDirData, IgnoreAllDaemonSets: true,
	}
	list, errs := helper.GetPodsForDeletion(n.Name)
	if list == nil {
		// Reported as a drain wait, so that reboot.drain.timeout ends it.
		return reboot.Waitf(reboot.ReasonDrain, "the list of this node's pods (%s)", text.Line(text.Clip(errors.Join(errs...).Error(), 300)))
	}
	if len(errs) > 0 {
		return refusedPods(errs)
	}
	var blocked, leaving []string
	for _, pod := range n.withoutReplacements(list.Pods()) {
		name := "pod " + pod.Namespace + "/" + pod.Name
		var err error
		if pod.DeletionTimestamp == nil {
			err = n.evict(ctx, pod)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			blocked = append(blocked, fmt.Sprintf("%s (%s)", name, whyNotEvicted(err)))
		} else {
			leaving = append(leaving, name+" to stop")
		}
	}
	if left := append(blocked, leaving...); len(left) > 0 {
		return reboot.Waitf(reboot.ReasonDrain, "%s", text.Some(left))
	}
	return nil
}

// evict labels the Eviction, because the admission policy checks the pod only for labelled Evictions.
func (n *Node) evict(ctx context.Context, pod corev1.Pod) error {
	return n.Policy.Evictions(pod.Namespace).Evict(ctx, &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace, Labels: map[string]string{"osupgrade/eviction": "true"}},
	})
}

// EndDrain forgets the drain, so that the next one starts afresh.
func (n *Node) EndDrain() { n.podsAtStart = nil }

// withoutReplacements drops the pods that tolerate the cordon and arrived during
// the drain. Evicting one only makes its controller start another here.
func (n *Node) withoutReplacements(pods []corev1.Pod) []corev1.Pod {
	if n.podsAtStart == nil {
		n.podsAtStart = map[types.UID]bool{}
		for _, pod := range pods {
			n.podsAtStart[pod.UID] = true
		}
	}
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		return !n.podsAtStart[pod.UID] && slices.ContainsFunc(pod.Spec.Tolerations, toleratesCordon)
	})
}

func toleratesCordon(t corev1.Toleration) bool {
	return (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule) && (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable || t.Key == kube.TaintDraining)
}

func whyNotEvicted(err error) string {
	why := err.Error()
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		why = strings.Replace(cause.Message, "The ", "the ", 1)
	}
	return text.Line(text.Clip(why, 250))
}

// refusedPods rewrites kubectl's errors to name our configuration keys in place of its flags.
func refusedPods(errs []error) error {
	keys := strings.NewReplacer("use --force", "set reboot.drain.force", "use --delete-emptydir-data", "set reboot.drain.deleteEmptyDirData")
	var reasons []string
	for _, err := range errs {
		reasons = append(reasons, text.Line(text.Clip(keys.Replace(err.Error()), 300)))
	}
	slices.Sort(reasons)
	return reboot.Waitf(reboot.ReasonDrain, "pods that may not be evicted: %s", text.Some(reasons))
}
