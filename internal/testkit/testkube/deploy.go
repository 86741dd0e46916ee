package testkube

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	authv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func (c *Cluster) deploy(tb testing.TB) {
	c.Kubectl(tb, "apply", "--server-side", "--validate=false", "-k", filepath.Join(testenv.Checkout(tb), "deploy/agent"))
	// The policy of this account is the last that is applied.
	pod, err := kube.NewClient(c.TokenConfig(tb, "handover", nil))
	testenv.Check(tb, err)
	Eventually(tb, func() error {
		if _, err := pod.GetNode(tb.Context(), "none"); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the rights are not in force: %w", err)
		}
		_, err := pod.Core.ServiceAccounts("osupgrade").CreateToken(tb.Context(), "node", &authv1.TokenRequest{}, metav1.CreateOptions{})
		if !RefusedByPolicy(err) {
			return fmt.Errorf("the policies are not in force: %w", err)
		}
		return nil
	})
}

// RefusedByPolicy tells an admission policy's refusal from RBAC's, and from a fault in the policy.
func RefusedByPolicy(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "ValidatingAdmissionPolicy")
}

// TokenConfig lets a client in as a ServiceAccount of deploy/agent, with a token
// that is bound to that object, if to any.
func (c *Cluster) TokenConfig(tb testing.TB, account string, bound *authv1.BoundObjectReference) *rest.Config {
	tb.Helper()
	request := &authv1.TokenRequest{Spec: authv1.TokenRequestSpec{BoundObjectRef: bound, ExpirationSeconds: new(int64(24 * 3600))}}
	answer, err := c.Client.Core.ServiceAccounts("osupgrade").CreateToken(tb.Context(), account, request, metav1.CreateOptions{})
	testenv.Check(tb, err)
	config := c.Config(Admin)
	config.BearerToken = answer.Status.Token
	return config
}

// NodeConfig lets a client in as the host of that Node, under the admission policies.
func (c *Cluster) NodeConfig(tb testing.TB, node string) *rest.Config {
	tb.Helper()
	return c.TokenConfig(tb, "node", &authv1.BoundObjectReference{APIVersion: "v1", Kind: "Node", Name: node})
}

// PodConfig adds the DaemonSet's pod to a Node, and lets a client in as that.
func (c *Cluster) PodConfig(tb testing.TB, node string) *rest.Config {
	tb.Helper()
	c.AddPod(tb, node, "handover-"+node, func(p *corev1.Pod) {
		p.Namespace, p.Spec.ServiceAccountName = "osupgrade", "handover"
		p.OwnerReferences[0].Kind, p.OwnerReferences[0].Name = "DaemonSet", "osupgrade"
	})
	return c.TokenConfig(tb, "handover", &authv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: "handover-" + node})
}

// Advertise names the one endpoint of the Service "kubernetes". The server would
// do so itself, but not with a loopback address. The type FQDN lets that through.
func (c *Cluster) Advertise(tb testing.TB, address string) {
	tb.Helper()
	host, port, err := net.SplitHostPort(address)
	testenv.Check(tb, err)
	slice := fmt.Appendf(nil, `{"metadata":{"name":"kubernetes"},"addressType":"FQDN","endpoints":[{"addresses":[%q]}],"ports":[{"port":%s}]}`, host, port)
	testenv.Check(tb, c.Client.Core.RESTClient().Post().AbsPath("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices").
		SetHeader("Content-Type", "application/json").Body(slice).Do(tb.Context()).Error())
}
