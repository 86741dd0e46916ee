package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
)

// Where kubeadm, k3s and RKE2 keep an administrator's credentials, on a control plane node.
var adminKubeconfigs = []string{"etc/kubernetes/admin.conf", "etc/rancher/k3s/k3s.yaml", "etc/rancher/rke2/rke2.yaml"}

// RunsKubelet reports whether the machine works as a Kubernetes node now. A kubeconfig alone may be left over.
func (h Host) RunsKubelet(ctx context.Context) bool {
	for _, p := range h.processes() {
		if name, _ := p.Comm(); name == "kubelet" && h.isHostKubelet(p) {
			return true
		}
	}
	// The kubelet of k3s has no process of its own, and pods outlive a kubelet that is restarting.
	return h.kubeletHealth(ctx) == nil || h.findKubelet().kubeconfig != "" && len(h.running()) > 0
}

// Access is a way to this machine's Node.
type Access struct {
	Server *rest.Config
	Node   *corev1.Node
	// IsKubelets is set for the kubelet's credentials, which may cordon the Node but not taint it.
	IsKubelets bool
}

// NodeName gives the configured name of this machine's Node, or else the one that its kubelet uses.
func (h Host) NodeName(ctx context.Context, c config.Config) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, accessPatience)
	defer cancel()
	k := h.findKubelet()
	if l, err := kubeletLink(ctx, c, k); err == nil {
		k.name = l.Name
	}
	return nodeName(cmp.Or(c.Reboot.Kubernetes.Node, k.name))
}

const accessPatience = 20 * time.Second

// Access gives the first credentials that can read the Node: osupgrade's, an administrator's, or the kubelet's.
func (h Host) Access(ctx context.Context, c config.Config, name string) (Access, error) {
	c.ApplyProxy()
	server, _, err := Locate(c.Reboot.Kubernetes)
	access, err := readNode(ctx, server, err, name)
	if err == nil {
		return access, nil
	}
	var failures []error
	if !errors.Is(err, fs.ErrNotExist) {
		failures = append(failures, fmt.Errorf("with osupgrade's credentials: %w", err))
	}
	var files []string
	for _, file := range adminKubeconfigs {
		files = append(files, filepath.Join(h.Root, file))
	}
	kubelets := h.findKubelet().kubeconfig
	for _, file := range slices.DeleteFunc(append(files, kubelets), isAbsent) {
		server, err := loadWithoutProxy(file)
		if access, err = readNode(ctx, server, err, name); err == nil {
			access.IsKubelets = file == kubelets
			return access, nil
		}
		failures = append(failures, fmt.Errorf("with %s: %w", file, err))
	}
	return Access{}, cmp.Or(errors.Join(failures...), errNoCluster)
}

func isAbsent(file string) bool {
	_, err := os.Stat(file)
	return errors.Is(err, fs.ErrNotExist)
}

// readNode passes on the error of loading the credentials.
func readNode(ctx context.Context, server *rest.Config, loadErr error, name string) (Access, error) {
	if loadErr != nil {
		return Access{}, loadErr
	}
	client, err := kube.NewClient(server)
	if err != nil {
		return Access{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, accessPatience)
	defer cancel()
	node, err := client.GetNode(ctx, name)
	return Access{Server: server, Node: node}, err
}

// loadWithoutProxy is for Kubernetes' own kubeconfigs. The proxy that is set for registries is not theirs.
func loadWithoutProxy(file string) (*rest.Config, error) {
	server, err := kube.LoadConfig(file, "")
	if err == nil && server.Proxy == nil {
		server.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	return server, err
}
