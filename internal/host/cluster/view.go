package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	authv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
)

var errNoCluster = errors.New("this machine has no kubeconfig, neither osupgrade's nor the kubelet's")

// cannotAsk reports whether err means that the machine is in no cluster, or that a user other
// than root runs doctor.
func cannotAsk(err error) bool {
	return errors.Is(err, errNoCluster) || errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0
}

// Locate returns osupgrade's own credentials, and the Node's name. Unless that is configured, it is the host
// name in lower case, as for the kubelet.
func Locate(k config.Kubernetes) (cluster *rest.Config, name string, err error) {
	if name, err = nodeName(k.Node); err != nil {
		return nil, "", err
	}
	if k.Handover != "" {
		cluster, err = kube.FromHandover(k.Handover)
		return cluster, name, err
	}
	cluster, err = kube.LoadConfig(k.Kubeconfig, "")
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; make one, or apply deploy/agent to the cluster", err)
	}
	if err != nil {
		return nil, "", fmt.Errorf("reboot.kubernetes.kubeconfig: %w", err)
	}
	return cluster, name, nil
}

func nodeName(given string) (string, error) {
	host, err := os.Hostname()
	return cmp.Or(given, strings.ToLower(host)), err
}

// link is a client for this machine's Node.
type link struct {
	kube.Node
	// ours is false for the kubelet's credentials.
	ours bool
}

func ownLink(c config.Config) (*link, error) {
	c.ApplyProxy()
	cluster, name, err := Locate(c.Reboot.Kubernetes)
	if errors.Is(err, fs.ErrNotExist) && !c.Reboot.Coordinator.UsesKubernetes() {
		return nil, errNoCluster
	} else if err != nil {
		return nil, err
	}
	client, err := kube.NewClient(cluster)
	return &link{kube.Node{Client: client, Name: name}, true}, err
}

// kubeletLink uses the kubelet's credentials. They are used only to read its own Node and pods, which every
// cluster allows.
func kubeletLink(ctx context.Context, c config.Config, k kubelet) (*link, error) {
	if k.kubeconfig == "" {
		return nil, errNoCluster
	}
	cluster, err := loadWithoutProxy(k.kubeconfig)
	if err != nil {
		return nil, err
	}
	client, err := kube.NewClient(cluster)
	if err != nil {
		return nil, err
	}
	name, err := nodeName(cmp.Or(signedInAs(ctx, client), k.name, c.Reboot.Kubernetes.Node))
	return &link{Node: kube.Node{Client: client, Name: name}}, err
}

// signedInAs gives the Node that the credentials are for, or "".
func signedInAs(ctx context.Context, client *kube.Client) string {
	answer, err := client.Core.RESTClient().Post().AbsPath("/apis/authentication.k8s.io/v1/selfsubjectreviews").
		SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body([]byte("{}")).DoRaw(ctx)
	var review authv1.SelfSubjectReview
	if err != nil || json.Unmarshal(answer, &review) != nil {
		return ""
	}
	if name, isNode := strings.CutPrefix(review.Status.UserInfo.Username, "system:node:"); isNode {
		return name
	}
	return ""
}

// view is the Node and its own pods at one moment.
type view struct {
	*link
	moment
	host Host
	node *corev1.Node
	// pods are keyed by lineOf. While a DaemonSet is being updated, one key may have two pods.
	pods map[string][]*corev1.Pod
}

// look tries the credentials that worked last, then osupgrade's, and then the kubelet's.
func (d *Duty) look(ctx context.Context, c config.Config, k kubelet) (*view, error) {
	d.mu.Lock()
	last := d.link
	d.mu.Unlock()
	ways := []func(context.Context) (*link, error){
		func(context.Context) (*link, error) { return ownLink(c) },
		func(ctx context.Context) (*link, error) { return kubeletLink(ctx, c, k) },
	}
	if last != nil {
		ways[0] = func(context.Context) (*link, error) { return last, nil }
		if !last.ours {
			ways[1] = func(context.Context) (*link, error) { return ownLink(c) }
		}
	}
	failure := errNoCluster
	for _, way := range ways {
		v, err := d.lookThrough(ctx, way)
		if err == nil {
			d.keep(v.link)
			return v, nil
		}
		if errors.Is(failure, errNoCluster) {
			failure = err
		}
	}
	d.keep(nil) // load the credentials again next time, since they may have been renewed
	return nil, failure
}

func (d *Duty) keep(l *link) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.link = l
}

func (d *Duty) lookThrough(ctx context.Context, way func(context.Context) (*link, error)) (*view, error) {
	// Limit the wait, so that a hanging server leaves time for the other credentials, and for the checks that
	// need no API server.
	patience := 20 * time.Second
	if deadline, limited := ctx.Deadline(); limited {
		patience = min(patience, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	l, err := way(ctx)
	if err != nil {
		return nil, err
	}
	v := &view{link: new(*l), host: d.Host, pods: map[string][]*corev1.Pod{}}
	if v.BootID, err = d.Host.BootID(); err != nil {
		return nil, err
	}
	if v.node, err = l.GetNode(ctx, l.Name); err != nil {
		return nil, err
	}
	list, err := l.Core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + l.Name})
	if err != nil {
		return nil, fmt.Errorf("listing the pods of Node %s: %w", l.Name, err)
	}
	v.moment = moment{d.Host.Clock(), d.Host.Uptime(), d.Host.running()}
	for i := range list.Items {
		pod := &list.Items[i]
		gone := pod.DeletionTimestamp != nil && v.since(*pod.DeletionTimestamp) > steadyAfter
		if line := lineOf(pod); line != "" && !gone {
			v.pods[line] = append(v.pods[line], pod)
		}
	}
	return v, nil
}

// notReady completes "waiting for ...", or is "".
func (v *view) notReady() string { return v.NotReady(v.node) }

// best gives the line's healthiest pod, or nil.
func (v *view) best(line string) (best *corev1.Pod, found finding) {
	for _, pod := range v.pods[line] {
		f := v.judge(pod)
		if pod.DeletionTimestamp != nil {
			f = finding{delayed, "is being deleted"}
		}
		if best == nil || f.state < found.state {
			best, found = pod, f
		}
	}
	return best, found
}
