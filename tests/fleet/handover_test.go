package fleet

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/fleet/daemonset"
	"github.com/osupgrade/osupgrade/internal/fleet/handover"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func podHandsOver(l lab) {
	ctx, name := l.Context(), l.prefix+"node"
	l.AddNode(l, name)
	account := l.PodConfig(l, name)
	pod := &daemonset.Pod{Node: name, Namespace: "osupgrade", Service: l.Address, Account: l.TempDir(), Settings: l.TempDir(), Host: l.TempDir()}
	write := func(dir, file, content string) { l.ok(os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600)) }
	write(pod.Account, "token", account.BearerToken)
	write(pod.Account, "ca.crt", string(account.CAData))
	write(pod.Settings, "config.yaml", "image: registry.example/os:stable\nreboot:\n  kubernetes: {group: "+l.prefix+"group, maxUnavailable: 50}\n")
	write(pod.Settings, "control-plane.yaml", l.Kubectl(l, "get", "configmap", "osupgrade", "-n", "osupgrade", "-o", `jsonpath={.data.control-plane\.yaml}`))
	renew := func() {
		l.Helper()
		_, err := pod.Renew(ctx)
		l.ok(errors.Join(err, pod.Deliver()))
	}
	load := func() config.Config {
		l.Helper()
		c, err := config.Load(config.Source{Etc: l.TempDir(), Handover: pod.Host})
		l.ok(err)
		return c
	}
	renew()
	if c := load(); c.Image != "registry.example/os:stable" || c.Reboot.Kubernetes.MaxUnavailable != 50 {
		l.Fatalf("the host has %+v", c)
	}
	if info, err := os.Stat(handover.TokenFile(pod.Host)); err != nil || info.Mode() != 0o600 {
		l.Fatalf("the token's file: %v, %v", info, err)
	}

	l.Log("with no kube-proxy the pod still finds the server, and with no pod so does the host")
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	l.ok(errors.Join(err, closed.Close()))
	pod.Service = closed.Addr().String()
	renew()
	l.Kubectl(l, "delete", "pod", "-n", "osupgrade", "handover-"+name)
	host, err := agent.Connect(load().Reboot, "")
	l.ok(err)
	l.ok(host.Acquire(ctx, l.target("2")))
	l.wantCordon(name, true)
	l.ok(host.Release(ctx, l.target("2"), reboot.Succeeded))

	l.Log("a control plane goes one at a time")
	write(pod.Account, "token", l.PodConfig(l, name).BearerToken)
	l.Kubectl(l, "label", "node", name, "node-role.kubernetes.io/control-plane=")
	renew()
	if k := load().Reboot.Kubernetes; k.Group != "control-plane" || k.MaxUnavailable != 1 {
		l.Fatalf("the host has %+v", k)
	}

	l.Log("trust settings get nowhere, and the last good settings stay")
	const forbidden = "interval: 1m\ntlsVerify: false\n"
	write(pod.Settings, "config.yaml", forbidden)
	if err := pod.Deliver(); err == nil || !strings.Contains(err.Error(), "ConfigMap/config.yaml:2: tlsVerify cannot come from the cluster") {
		l.Fatalf("the pod says %v", err)
	}
	if c := load(); !c.TLSVerify || c.Interval == time.Minute || c.Image == "" {
		l.Fatalf("the host has %+v", c)
	}
	l.Kubectl(l, "patch", "configmap", "osupgrade", "-n", "osupgrade", "-p", `{"data":{"gpu.yaml":"tlsVerify: false"}}`)
	l.wantStatus("Refused: ConfigMap/gpu.yaml:1: tlsVerify")
	l.Kubectl(l, "patch", "configmap", "osupgrade", "-n", "osupgrade", "-p", `{"data":{"gpu.yaml":null}}`)

	l.Log("a token that is refused names the way out")
	l.DeleteNode(l, name)
	testkube.Eventually(l, func() error {
		if err := host.Acquire(ctx, l.target("3")); err == nil || !strings.Contains(err.Error(), "has to run and renew it") {
			return errors.Join(errors.New("the token still works"), err)
		}
		return nil
	})
}
