package kubenode

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// inNamespaces hides the pods whose namespace does not match a label selector. kubectl's own filters run too late:
// by then it has refused the drain because of a pod that should not be evicted at all.
func inNamespaces(core coreclient.CoreV1Interface, selector string) coreclient.CoreV1Interface {
	if selector == "" {
		return core
	}
	return narrowCore{core, selector}
}

type narrowCore struct {
	coreclient.CoreV1Interface
	selector string
}

func (c narrowCore) Pods(namespace string) coreclient.PodInterface {
	return narrowPods{c.CoreV1Interface.Pods(namespace), c}
}

type narrowPods struct {
	coreclient.PodInterface
	core narrowCore
}

func (p narrowPods) List(ctx context.Context, o metav1.ListOptions) (*corev1.PodList, error) {
	pods, err := p.PodInterface.List(ctx, o)
	if err != nil {
		return nil, err
	}
	namespaces, err := p.core.Namespaces().List(ctx, metav1.ListOptions{LabelSelector: p.core.selector})
	if err != nil {
		return nil, fmt.Errorf("reboot.drain.namespaceSelector: %w", err)
	}
	matches := map[string]bool{}
	for _, namespace := range namespaces.Items {
		matches[namespace.Name] = true
	}
	pods.Items = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !matches[pod.Namespace] })
	return pods, nil
}
