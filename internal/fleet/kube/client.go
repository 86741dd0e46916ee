// Package kube is osupgrade's Kubernetes client, and the objects that a fleet
// shares through it: the Nodes' labels and the Leases. The coordinators are
// built on it, so it must not import pkg/reboot.
package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	leaseclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Manager is the one field manager of all that osupgrade writes.
const Manager = "osupgrade"

// Client holds the few typed clients that osupgrade needs.
type Client struct {
	Core   coreclient.CoreV1Interface
	Apps   appsclient.AppsV1Interface
	Policy policyclient.PolicyV1Interface
	leases leaseclient.LeasesGetter
	meta   metadata.Interface
}

// LoadConfig reads a kubeconfig file, or kubectl's if file is "". It never
// falls back on a pod's service account or on localhost.
func LoadConfig(file, kubeContext string) (*rest.Config, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: file}
	if file == "" {
		rules.Precedence = clientcmd.NewDefaultClientConfigLoadingRules().Precedence
	}
	loaded, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*loaded, kubeContext, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is named in the kubeconfig %q", rules.GetLoadingPrecedence())
	}
	return config, err
}

// NewClient creates a client. It does not contact the server.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = Manager
	config.Timeout = 30 * time.Second
	config.WarningHandler = rest.NoWarnings{}
	config.ContentType = runtime.ContentTypeProtobuf
	if config.QPS == 0 {
		// Enough to evict a full node's pods in one round.
		config.QPS, config.Burst = 20, 120
	}
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	var c Client
	var errs [5]error
	c.Core, errs[0] = coreclient.NewForConfigAndClient(config, transport)
	c.leases, errs[1] = leaseclient.NewForConfigAndClient(config, transport)
	c.Apps, errs[2] = appsclient.NewForConfigAndClient(config, transport)
	c.Policy, errs[3] = policyclient.NewForConfigAndClient(config, transport)
	c.meta, errs[4] = metadata.NewForConfigAndClient(config, transport)
	return &c, errors.Join(errs[:]...)
}

// PageSize is how many Nodes one request lists.
const PageSize = 500

// EachNode visits the Nodes that match a label selector, and holds one page of them at a time.
func (c *Client) EachNode(ctx context.Context, selector string, visit func(*corev1.Node)) error {
	for options := (metav1.ListOptions{LabelSelector: selector, Limit: PageSize}); ; {
		page, err := c.Core.Nodes().List(ctx, options)
		if err != nil {
			return fmt.Errorf("listing Nodes: %w", err)
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if options.Continue = page.Continue; page.Continue == "" {
			return nil
		}
	}
}

// Nodes lists the metadata of the Nodes that match a label selector.
func (c *Client) Nodes(ctx context.Context, selector string) ([]metav1.ObjectMeta, error) {
	var nodes []metav1.ObjectMeta
	for options := (metav1.ListOptions{LabelSelector: selector, Limit: PageSize}); ; {
		page, err := c.meta.Resource(schema.GroupVersionResource{Version: "v1", Resource: "nodes"}).List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("listing Nodes: %w", err)
		}
		for _, node := range page.Items {
			node.ManagedFields = nil
			nodes = append(nodes, node.ObjectMeta)
		}
		if options.Continue = page.Continue; page.Continue == "" {
			return nodes, nil
		}
	}
}
