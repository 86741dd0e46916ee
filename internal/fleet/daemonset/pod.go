// Package daemonset is the pod of deploy/agent. It gives its host a token that is bound to the Node, and the
// settings from the ConfigMap.
//
// The host cannot use the pod's own token. That expires with the pod, which the shutdown deletes just before the
// trial.
package daemonset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	authv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/fleet/handover"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
)

const (
	// account is the ServiceAccount that the hosts act as.
	account = "node"
	// The admission policy allows no longer lifetime. With this renewal, a token at a reboot still outlasts a trial of
	// the default length.
	tokenLife, renewEvery = time.Hour, 20 * time.Minute
)

// Pod is not safe for concurrent use.
type Pod struct {
	Node, Namespace string
	// Service is the API server's host and port, from the pod's environment.
	Service string
	// These are directories. Account has the pod's own token and ca.crt, Settings has the ConfigMap's keys, and Host
	// is where the host reads the handover.
	Account, Settings, Host string

	given handover.Record
	roles []string
}

// ThisPod returns the Pod that this process runs in.
func ThisPod() (*Pod, error) {
	p := &Pod{
		Node: os.Getenv("NODE_NAME"), Service: net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")),
		Account: "/var/run/secrets/kubernetes.io/serviceaccount", Settings: "/settings", Host: handover.Dir,
	}
	namespace, err := os.ReadFile(filepath.Join(p.Account, "namespace"))
	if err != nil || p.Node == "" {
		return nil, fault.Usage.Errorf(reason.NoCluster, "this needs a service account and NODE_NAME: it is for the DaemonSet of deploy/agent")
	}
	p.Namespace = strings.TrimSpace(string(namespace))
	return p, nil
}

// Run returns when ctx ends.
func (p *Pod) Run(ctx context.Context) {
	var due time.Time
	var renewErr error
	for said := ""; ctx.Err() == nil; {
		if !time.Now().Before(due) {
			var next time.Duration
			next, renewErr = p.Renew(ctx)
			due = time.Now().Add(next - rand.N(next/4))
		}
		if err := errors.Join(renewErr, p.Deliver()); err == nil && said != "ok" {
			said = "ok"
			logrus.Infof("the host of Node %s has its token and its settings", p.Node)
		} else if err != nil && said != err.Error() {
			said = err.Error()
			logrus.Error(err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(5 * time.Second):
		}
	}
}

// Renew gives the host a new token, and says when the next is due.
func (p *Pod) Renew(ctx context.Context) (next time.Duration, err error) {
	next = 30 * time.Second
	ca, err := os.ReadFile(filepath.Join(p.Account, "ca.crt"))
	if err != nil {
		return next, err
	}
	// The previous handover only helps to find the server. If it is damaged, it is replaced.
	before, _ := handover.Read(p.Host)
	given := handover.Record{Node: p.Node, Namespace: p.Namespace, Service: p.Service, Endpoints: before.Endpoints, CA: string(ca)}
	client, err := kube.NewClient(kube.Direct(given, filepath.Join(p.Account, "token")))
	if err != nil {
		return next, err
	}
	node, err := client.GetNode(ctx, p.Node)
	if err != nil {
		return next, err
	}
	if given.Endpoints, err = endpoints(ctx, client); err != nil {
		return next, err
	}
	answer, err := client.Core.ServiceAccounts(p.Namespace).CreateToken(ctx, account, &authv1.TokenRequest{Spec: authv1.TokenRequestSpec{
		ExpirationSeconds: new(int64(tokenLife.Seconds())),
		BoundObjectRef:    &authv1.BoundObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
	}}, metav1.CreateOptions{})
	if err != nil {
		return next, fmt.Errorf("asking for a token that is bound to the Node, which needs Kubernetes 1.31: %w", err)
	}
	if err := record.WriteFile(handover.TokenFile(p.Host), []byte(answer.Status.Token), 0o600); err != nil {
		return next, err
	}
	p.given, p.roles = given, roles(node)
	if time.Since(node.CreationTimestamp.Time) < 10*time.Minute {
		// Check again soon: installers give a Node its role only after it has registered.
		return time.Minute, nil
	}
	return renewEvery, nil
}

func endpoints(ctx context.Context, client *kube.Client) (addresses []string, err error) {
	var slice discoveryv1.EndpointSlice
	err = client.Core.RESTClient().Get().AbsPath("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes").Do(ctx).Into(&slice)
	if err != nil {
		return nil, fmt.Errorf("finding the API servers: %w", err)
	}
	for _, port := range slice.Ports {
		for _, endpoint := range slice.Endpoints {
			for _, address := range endpoint.Addresses {
				addresses = append(addresses, net.JoinHostPort(address, strconv.Itoa(int(ptr.Deref(port.Port, 443)))))
			}
		}
	}
	slices.Sort(addresses)
	return addresses, nil
}

// Deliver writes the settings for the host. If the new ones are invalid, the host keeps its previous ones. A host
// that has none gets the invalid ones, which stop its agent.
func (p *Pod) Deliver() error {
	if p.given.Node == "" {
		return nil // no token yet
	}
	data, err := readKeys(p.Settings)
	if err != nil {
		return fmt.Errorf("reading the ConfigMap: %w", err)
	}
	settings, refused := choose(data, p.roles)
	if before, err := handover.Read(p.Host); refused != nil && err == nil {
		settings, refused = before.Settings, fmt.Errorf("the host keeps its last settings: %w", refused)
	}
	p.given.Settings = settings
	return cmp.Or(handover.Write(p.Host, p.given), refused)
}

func readKeys(dir string) (map[string]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	data := map[string]string{}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "..") {
			continue // the kubelet's own
		}
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		data[entry.Name()] = string(content)
	}
	return data, nil
}

func roles(node *corev1.Node) (all []string) {
	for label := range node.Labels {
		if role, ok := strings.CutPrefix(label, "node-role.kubernetes.io/"); ok {
			all = append(all, strings.ToLower(role))
		}
	}
	return all
}
