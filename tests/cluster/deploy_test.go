package cluster_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/fleet/job"
	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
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
	for _, dir := range []string{deploy, deploy + "/elemental", deploy + "/job", "testdata/overlay", "testdata/agent"} {
		c.Kubectl(t, "apply", "--server-side", "--validate=strict", "-k", dir)
	}

	t.Run("an overlay reaches both Plans", func(t *testing.T) {
		got := c.Kubectl(t, "get", "plans", "-n", planNamespace, "-o", "jsonpath={range .items[*]}{.spec.version} {.spec.prepare.image} {.spec.upgrade.image};{end}")
		if want := strings.Repeat("2.0 registry.example/tools/osupgrade:v1 registry.example/tools/osupgrade:v1;", 2); got != want {
			t.Errorf("the Plans have %q, want %q", got, want)
		}
	})

	// Before v0.15.3 the controller takes a deadline of 0 for its default. It drains
	// at each run if a Plan asks for that, and Elemental's does unless told not to.
	t.Run("the Plans leave the deadline and the drain to no controller", func(t *testing.T) {
		got := c.Kubectl(t, "get", "plans", "-n", planNamespace, "-o", "jsonpath={range .items[*]}{.spec.jobActiveDeadlineSecs} {.spec.drain}{.spec.cordon}{.spec.upgrade.command[1]};{end}")
		if want := strings.Repeat("2592000 --drain=true;", 2); got != want {
			t.Errorf("the Plans have %q, want %q", got, want)
		}
		got = c.Kubectl(t, "get", "managedosimage", "osupgrade", "-n", "fleet-default", "-o", "jsonpath={.spec.drain} {.spec.cordon} {.spec.upgradeContainer.command[1]}")
		if want := "null false --drain=true"; got != want {
			t.Errorf("the ManagedOSImage has %q, want %q", got, want)
		}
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
