package kubenode

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
)

const (
	// k3s and RKE2 give each of etcd's members this role. kubeadm gives only the next one.
	labelEtcd         = "node-role.kubernetes.io/etcd"
	labelControlPlane = "node-role.kubernetes.io/control-plane"
	// kubeadm and RKE2 run etcd as a static pod with these labels. k3s embeds it.
	etcdPodSelector = "component=etcd,tier=control-plane"
	// k3s and RKE2 set this condition to False on a member that is unhealthy or does not vote.
	conditionVoter = "EtcdIsVoter"
)

type roles struct{ etcd, controlPlane bool }

func rolesOf(node *corev1.Node) (r roles) {
	_, r.etcd = node.Labels[labelEtcd]
	_, r.controlPlane = node.Labels[labelControlPlane]
	return r
}

// HasMemberRole reports whether the Node's labels make it a member of etcd. Every control plane node counts,
// because losing the last API server is as bad as losing quorum.
func HasMemberRole(node *corev1.Node) bool { return rolesOf(node) != roles{} }

// member is a Node that has one of the roles, or an etcd pod.
type member struct {
	*corev1.Node
	// pod is nil if the Node has no etcd pod.
	pod *corev1.Pod
}

func (n *Node) etcdPods(ctx context.Context, fieldSelector string) ([]corev1.Pod, error) {
	pods, err := n.Core.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: etcdPodSelector, FieldSelector: fieldSelector})
	if err != nil {
		return nil, fmt.Errorf("listing etcd's pods: %w", err)
	}
	return pods.Items, nil
}

func (n *Node) isMember(ctx context.Context, node *corev1.Node) (bool, error) {
	if HasMemberRole(node) {
		return true, nil
	}
	pods, err := n.etcdPods(ctx, "spec.nodeName="+n.Name)
	return len(pods) > 0, err
}

// members lists them by name, whether or not osupgrade runs on them.
func (n *Node) members(ctx context.Context) ([]member, error) {
	byName := map[string]member{}
	for _, label := range []string{labelEtcd, labelControlPlane} {
		if err := n.EachNode(ctx, label, func(node *corev1.Node) { byName[node.Name] = member{Node: node} }); err != nil {
			return nil, err
		}
	}
	pods, err := n.etcdPods(ctx, "spec.nodeName!=")
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		node := byName[pod.Spec.NodeName].Node
		if node == nil {
			if node, err = n.GetNode(ctx, pod.Spec.NodeName); apierrors.IsNotFound(err) {
				// The pod of a deleted Node is removed a while later.
				continue
			} else if err != nil {
				return nil, err
			}
		}
		byName[node.Name] = member{node, &pod}
	}
	var members []member
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		members = append(members, byName[name])
	}
	return members, nil
}

// whyDown says why the member is down, as the end of a sentence, or returns "" if it is up. A cordon does not stop
// etcd.
func (m member) whyDown(all []member) string {
	switch {
	case kube.Readiness(m.Node).Status != corev1.ConditionTrue:
		return "is NotReady"
	case kube.Leaving(m.Node) != "":
		return kube.Leaving(m.Node)
	case slices.ContainsFunc(m.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == conditionVoter && c.Status == corev1.ConditionFalse
	}):
		return "is not a healthy voter, by its condition " + conditionVoter
	case m.pod != nil && !slices.ContainsFunc(m.pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}):
		return "has an etcd pod that is not Ready"
	case m.pod == nil && slices.ContainsFunc(all, func(other member) bool { return other.pod != nil && rolesOf(other.Node) == rolesOf(m.Node) }):
		return "has no etcd pod, though other Nodes with its roles have one"
	}
	return ""
}
