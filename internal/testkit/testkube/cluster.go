// Package testkube starts a real Kubernetes control plane on loopback, with
// deploy/agent applied.
package testkube

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// User is somebody whom the API server knows.
type User string

const (
	// Admin may do anything.
	Admin User = "admin"
	// Agent has the rights that deploy/rbac gives a kubeconfig, and no more.
	Agent User = "agent"
)

// ServiceIP is where pods look for the API server.
const ServiceIP = "10.96.0.1"

// Options add to etcd and the API server.
type Options struct {
	// Controllers are run by kube-controller-manager. Eviction needs "disruption".
	Controllers []string
	// Pods adds what it takes for a kubelet to run a DaemonSet's pod, with its service account.
	Pods bool
	// IPs go into the server's certificate beside 127.0.0.1, for a guest that
	// reaches it through a relay.
	IPs []net.IP
	// Flags are added to kube-apiserver's.
	Flags []string
}

// Cluster is a control plane that ends with the test.
type Cluster struct {
	// Address is the API server's host and port.
	Address string
	// Client is the Admin's.
	Client *kube.Client

	dir    string
	ca     []byte
	tokens map[User]string
}

// Start returns once the rights and the admission policies are in force.
func Start(tb testing.TB, o Options) *Cluster {
	tb.Helper()
	testenv.Need(tb, "etcd", "kube-apiserver", "kubectl")
	c := &Cluster{Address: freeAddress(tb), dir: tb.TempDir(), tokens: map[User]string{Admin: rand.Text(), Agent: rand.Text()}}
	c.writeCredentials(tb, o.IPs)

	etcd, peer := "http://"+freeAddress(tb), "http://"+freeAddress(tb)
	c.run(tb, "etcd", "--data-dir", c.path("etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	if o.Pods {
		o.Controllers = append(o.Controllers, "daemonset", "serviceaccount", "root-ca-certificate-publisher-controller")
	} else {
		o.Flags = append(o.Flags, "--disable-admission-plugins=ServiceAccount")
	}
	_, port, _ := net.SplitHostPort(c.Address)
	c.run(tb, "kube-apiserver", append([]string{
		"--etcd-servers", etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", port,
		"--tls-cert-file", c.path("server.crt"), "--tls-private-key-file", c.path("server.key"), "--cert-dir", c.dir,
		"--token-auth-file", c.path("tokens.csv"), "--authorization-mode=Node,RBAC", "--endpoint-reconciler-type=none",
		"--service-account-key-file", c.path("accounts.key"), "--service-account-signing-key-file", c.path("accounts.key"),
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/24",
		"--allow-privileged",
	}, o.Flags...)...)

	var err error
	c.Client, err = kube.NewClient(c.Config(Admin))
	testenv.Check(tb, err)
	Eventually(tb, func() error { return c.Client.Core.RESTClient().Get().AbsPath("/readyz").Do(tb.Context()).Error() })
	if len(o.Controllers) > 0 {
		c.run(tb, "kube-controller-manager", "--kubeconfig", c.Kubeconfig(tb, Admin), "--secure-port=0",
			"--leader-elect=false", "--root-ca-file", c.path("server.crt"), "--controllers", strings.Join(o.Controllers, ","))
	}
	if o.Pods {
		c.run(tb, "kube-scheduler", "--kubeconfig", c.Kubeconfig(tb, Admin), "--secure-port=0", "--leader-elect=false")
	}
	c.deploy(tb)
	return c
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *Cluster) writeCredentials(tb testing.TB, ips []net.IP) {
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", ips, nil)
	testenv.Check(tb, err)
	accounts, err := keyutil.MakeEllipticPrivateKeyPEM()
	testenv.Check(tb, err)
	c.ca = chain
	tokens := fmt.Appendf(nil, "%s,admin,1,system:masters\n%s,agent,2,osupgrade:agents\n", c.tokens[Admin], c.tokens[Agent])
	for name, content := range map[string][]byte{"server.crt": chain, "server.key": key, "accounts.key": accounts, "tokens.csv": tokens} {
		testenv.Check(tb, os.WriteFile(c.path(name), content, 0o600))
	}
}

// Config lets a client in as the user, at any rate.
func (c *Cluster) Config(user User) *rest.Config {
	return &rest.Config{Host: "https://" + c.Address, BearerToken: c.tokens[user], TLSClientConfig: rest.TLSClientConfig{CAData: c.ca}, QPS: -1}
}

// KubeconfigAt is a kubeconfig for a user who reaches the server at address.
func (c *Cluster) KubeconfigAt(tb testing.TB, user User, address string) []byte {
	tb.Helper()
	return c.kubeconfig(tb, &api.AuthInfo{Token: c.tokens[user]}, address)
}

// KubeletKubeconfig has the rights of that Node's kubelet, and no more.
func (c *Cluster) KubeletKubeconfig(tb testing.TB, node, address string) []byte {
	tb.Helper()
	return c.kubeconfig(tb, &api.AuthInfo{Token: c.tokens[Admin], Impersonate: "system:node:" + node, ImpersonateGroups: []string{"system:nodes"}}, address)
}

func (c *Cluster) kubeconfig(tb testing.TB, user *api.AuthInfo, address string) []byte {
	tb.Helper()
	content, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{"test": {Server: "https://" + address, CertificateAuthorityData: c.ca}},
		AuthInfos:      map[string]*api.AuthInfo{"test": user},
		Contexts:       map[string]*api.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	})
	testenv.Check(tb, err)
	return content
}

// Kubeconfig writes a new kubeconfig file, and returns its name.
func (c *Cluster) Kubeconfig(tb testing.TB, user User) string {
	tb.Helper()
	name := c.path(rand.Text() + ".kubeconfig")
	testenv.Check(tb, os.WriteFile(name, c.KubeconfigAt(tb, user, c.Address), 0o600))
	return name
}

// Kubectl runs kubectl as the Admin.
func (c *Cluster) Kubectl(tb testing.TB, args ...string) string {
	tb.Helper()
	return testenv.Run(tb, "kubectl", append([]string{"--kubeconfig", c.Kubeconfig(tb, Admin), "--cache-dir", c.path("cache")}, args...)...)
}

func (c *Cluster) run(tb testing.TB, program string, args ...string) {
	tb.Helper()
	testenv.Need(tb, program)
	log, err := os.Create(c.path(program + ".log"))
	testenv.Check(tb, err)
	ctx, stop := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	// Tests are short of time, not of memory.
	cmd.Env = append(os.Environ(), "GOGC=400")
	// A test that times out runs no clean-up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Check(tb, cmd.Start())
	tb.Cleanup(func() {
		stop()
		_, _ = cmd.Wait(), log.Close()
		if content, _ := os.ReadFile(log.Name()); tb.Failed() {
			tb.Logf("%s ended with:\n%s", program, content[max(0, len(content)-600):])
		}
	})
}

func freeAddress(tb testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(tb, err)
	defer listener.Close()
	return listener.Addr().String()
}

// Eventually retries until check passes. Its patience is for a loaded machine.
func Eventually(tb testing.TB, check func() error) {
	tb.Helper()
	for deadline := time.Now().Add(4 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			tb.Fatalf("gave up: %v", err)
		}
	}
}
