package cluster_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/fleet/job"
	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

var crds = flag.String("crds", "testdata/kinds.yaml", "the definitions of Plan and ManagedOSImage: `FILE`s, joined by commas")

const (
	planNamespace = "system-upgrade"
	planAccount   = "system:serviceaccount:" + planNamespace + ":osupgrade-job"
	controlPlane  = "osupgrade-control-plane"
)

func TestDeploy(t *testing.T) {
	c := testkube.Start(t, testkube.Options{})
	c.Kubectl(t, "create", "-f", *crds)
	c.Kubectl(t, "wait", "--for=condition=Established", "--timeout=4m", "crd", "--all")
	c.Kubectl(t, "create", "namespace", planNamespace)
	c.Kubectl(t, "create", "namespace", "fleet-default")
	for _, dir := range []string{deploy, deploy + "/job", "testdata/overlay", "testdata/agent"} {
		c.Kubectl(t, "apply", "--server-side", "--validate=strict", "-k", dir)
	}

	t.Run("an overlay reaches both Plans", func(t *testing.T) {
		got := c.Kubectl(t, "get", "plans", "-n", planNamespace, "-o", "jsonpath={range .items[*]}{.spec.version} {.spec.prepare.image} {.spec.upgrade.image};{end}")
		if want := strings.Repeat("2.0 registry.example/tools/osupgrade:v1 registry.example/tools/osupgrade:v1;", 2); got != want {
			t.Errorf("the Plans have %q, want %q", got, want)
		}
	})

	// Before v0.15.3 the controller takes a deadline of 0 for its default. It drains
	// at each run if a Plan asks for that.
	t.Run("the Plans leave the deadline and the drain to no controller", func(t *testing.T) {
		got := c.Kubectl(t, "get", "plans", "-n", planNamespace, "-o", "jsonpath={range .items[*]}{.spec.jobActiveDeadlineSecs} {.spec.drain}{.spec.cordon}{.spec.upgrade.command[1]};{end}")
		if want := strings.Repeat("2592000 --drain=true;", 2); got != want {
			t.Errorf("the Plans have %q, want %q", got, want)
		}
	})

	t.Run("Elemental's own drain evicts nothing, however it is applied", func(t *testing.T) {
		c.AddNode(t, "elemental")
		c.AddPod(t, "elemental", "plain")
		c.AddPod(t, "elemental", "labelled", func(p *corev1.Pod) { p.Labels["osupgrade"] = "enabled" })
		for _, serverSide := range []string{"false", "false", "true"} {
			c.Kubectl(t, "apply", "--server-side="+serverSide, "--validate=strict", "-k", deploy+"/elemental")
			var spec struct {
				Drain            *struct{ PodSelector *metav1.LabelSelector }
				UpgradeContainer struct{ Command []string }
			}
			testenv.Check(t, json.Unmarshal([]byte(c.Kubectl(t, "get", "managedosimage", "osupgrade", "-n", "fleet-default", "-o", "jsonpath={.spec}")), &spec))
			if spec.Drain != nil {
				// This is the command that the controller runs.
				selector, err := metav1.LabelSelectorAsSelector(cmp.Or(spec.Drain.PodSelector, &metav1.LabelSelector{}))
				testenv.Check(t, err)
				c.Kubectl(t, "drain", "elemental", "--pod-selector="+selector.String(), "--timeout=4m")
			}
			if pods := c.Pods(t, "elemental"); len(pods) != 2 || !slices.Contains(spec.UpgradeContainer.Command, "--drain=true") {
				t.Fatalf("with --server-side=%s the pods %v are left, and the job is %v", serverSide, pods, spec.UpgradeContainer.Command)
			}
		}
	})

	t.Run("the job's account can wait for etcd's members", func(t *testing.T) {
		account := c.Config(testkube.Admin)
		account.Impersonate = rest.ImpersonationConfig{UserName: planAccount}
		for _, name := range []string{"member", "dead"} {
			c.AddNode(t, name)
			c.PatchNode(t, name, `{"metadata":{"labels":{"node-role.kubernetes.io/etcd":"true"}}}`)
		}
		c.ReportNode(t, "dead", "", corev1.ConditionUnknown)
		drainer, err := kubernetes.NewDrainer(account, "member", reboot.DrainOptions{})
		testenv.Check(t, err)
		if err := drainer.Acquire(t.Context(), reboot.Target{}); !errors.Is(err, fault.Later) || !strings.Contains(err.Error(), "dead is NotReady") {
			t.Fatalf("beside a dead member: %v", err)
		}
		c.DeleteNode(t, "dead")
		testenv.Check(t, drainer.Acquire(t.Context(), reboot.Target{}))
	})

	t.Run("an overlay reaches the DaemonSet and its settings", func(t *testing.T) {
		got := c.Kubectl(t, "get", "daemonset/osupgrade", "configmap/osupgrade", "-n", "osupgrade", "-o", "jsonpath={..image} {..data}")
		for _, want := range []string{"registry.example/tools/osupgrade:v1 ", "maxUnavailable: 50", "group: control-plane"} {
			if !strings.Contains(got, want) {
				t.Errorf("%q is not in %s", want, got)
			}
		}
		if status, err := rollout.ReadStatus(t.Context(), c.Client, "osupgrade", time.Now()); err != nil || status.BadSettings != "" {
			t.Error(err, status.BadSettings)
		}
	})

	t.Run("the job's account can drain and little else", func(t *testing.T) {
		c.AddNode(t, "worker")
		c.AddPod(t, "worker", "web")
		c.Kubectl(t, "drain", "worker", "--as", planAccount, "--ignore-daemonsets", "--timeout=4m")
		if !c.Node(t, "worker").Spec.Unschedulable || len(c.Pods(t, "worker")) > 0 {
			t.Error("the node is not drained")
		}
		rights := c.Kubectl(t, "auth", "can-i", "--list", "-n", planNamespace, "--as", planAccount)
		for _, word := range []string{"secrets", "delete", "update", "*.*"} {
			if strings.Contains(rights, word) {
				t.Errorf("it has %s:\n%s", word, rights)
			}
		}
	})

	t.Run("workers wait for the control plane", func(t *testing.T) {
		account := c.Config(testkube.Admin)
		account.Impersonate = rest.ImpersonationConfig{UserName: planAccount}
		plans := job.Plans{Cluster: account, Namespace: planNamespace, Interval: 50 * time.Millisecond}
		setStatus := func(version, applying, complete string) {
			c.Kubectl(t, "patch", "plan", controlPlane, "-n", planNamespace, "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
				`{"status":{"latestVersion":%q,"applying":[%s],"conditions":[{"type":"Complete","status":%q}]}}`, version, applying, complete))
		}
		done := make(chan error, 1)
		go func() { done <- plans.Await(t.Context(), controlPlane, "2.0") }()
		for _, s := range [][3]string{{"1.0", "", "True"}, {"2.0", "", "False"}, {"2.0", `"a"`, "True"}} {
			setStatus(s[0], s[1], s[2])
			select {
			case err := <-done:
				t.Fatalf("it went on at %q: %v", s, err)
			case <-time.After(300 * time.Millisecond):
			}
		}
		setStatus("2.0", "", "True")
		testenv.Check(t, <-done)

		if err := plans.Await(t.Context(), "misspelt", "2.0"); !errors.Is(err, fault.Usage) {
			t.Errorf("a Plan that does not exist: %v", err)
		}
		stopped, stop := context.WithCancel(t.Context())
		stop()
		if err := plans.Await(stopped, controlPlane, "2.0"); !errors.Is(err, fault.Later) {
			t.Errorf("a pod that is stopped: %v", err)
		}
	})
}
