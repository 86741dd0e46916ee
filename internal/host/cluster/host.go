package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// Host gives what the node can find out without the API server.
type Host struct {
	// Root has proc, etc and var.
	Root string
	// HealthURL is the kubelet's health endpoint.
	HealthURL string
	BootID    func() (string, error)
	Uptime    func() time.Duration
	Clock     func() time.Time
	// TimeLeft returns the time until health.timeout.
	TimeLeft func() time.Duration
}

// Where kubeadm, k3s and RKE2 keep the kubelet's credentials and the static pods.
var (
	kubeconfigs  = []string{"etc/kubernetes/kubelet.conf", "var/lib/rancher/k3s/agent/kubelet.kubeconfig", "var/lib/rancher/rke2/agent/kubelet.kubeconfig"}
	manifestDirs = []string{"etc/kubernetes/manifests", "var/lib/rancher/k3s/agent/pod-manifests", "var/lib/rancher/rke2/agent/pod-manifests"}
)

// kubelet holds the kubelet's kubeconfig and Node name. It is empty on a machine with no kubelet.
type kubelet struct{ kubeconfig, name string }

// needsServer is true of k3s and RKE2, whose agents start the kubelet only once a server has answered.
func (k kubelet) needsServer() bool { return filepath.Base(k.kubeconfig) == "kubelet.kubeconfig" }

// findKubelet reads the running kubelet's command line. If there is no such process, as with k3s, it looks for
// a kubeconfig in the usual places.
func (h Host) findKubelet() (k kubelet) {
	for _, p := range h.processes() {
		if name, _ := p.Comm(); name != "kubelet" || !h.isHostKubelet(p) {
			continue
		}
		args, _ := p.CmdLine() // it may have ended
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.ParseErrorsAllowlist.UnknownFlags = true
		flags.SetOutput(io.Discard)
		flags.StringVar(&k.kubeconfig, "kubeconfig", "", "")
		flags.StringVar(&k.name, "hostname-override", "", "")
		if flags.Parse(args) == nil && filepath.IsAbs(k.kubeconfig) {
			return kubelet{filepath.Join(h.Root, k.kubeconfig), strings.ToLower(k.name)}
		}
	}
	// A machine that has switched Kubernetes distributions may have two kubeconfigs. Use the newer.
	var newest time.Time
	k = kubelet{}
	for _, name := range kubeconfigs {
		if info, err := os.Stat(filepath.Join(h.Root, name)); err == nil && info.ModTime().After(newest) {
			k.kubeconfig, newest = filepath.Join(h.Root, name), info.ModTime()
		}
	}
	return k
}

// isHostKubelet reports whether p is a kubelet that runs as root on the host. A user or a container must not
// be able to choose the kubeconfig, since a kubeconfig can name a program to run.
func (h Host) isHostKubelet(p procfs.Proc) bool {
	status, err := p.NewStatus()
	theirs, errTheirs := os.Stat(filepath.Join(h.Root, "proc", fmt.Sprint(p.PID), "root"))
	ours, errOurs := os.Stat(h.Root)
	// Check the executable too, since a user can start a setuid program under any name.
	program, _ := p.Executable()
	return strings.HasPrefix(filepath.Base(program), "kubelet") && err == nil && errTheirs == nil && errOurs == nil &&
		status.UIDs == [4]uint64{} && os.SameFile(theirs, ours)
}

func (h Host) processes() procfs.Procs {
	proc, err := procfs.NewFS(filepath.Join(h.Root, "proc"))
	if err != nil {
		return nil
	}
	all, _ := proc.AllProcs() // on failure, only the API server's view is used
	return all
}

// running maps each container id and pod uid to the uptime at which its oldest process started.
type running map[string]time.Duration

// Every runtime names a container's cgroup by its id, below that of its pod.
var cgroupIDs = regexp.MustCompile(`pod([0-9a-f_-]{32,36})|([0-9a-f]{64})`)

func (h Host) running() running {
	const tick = time.Second / 100 // USER_HZ
	found := running{}
	for _, p := range h.processes() {
		groups, _ := p.Cgroups() // it may have ended
		for _, group := range groups {
			if !strings.Contains(group.Path, "kubepods") {
				continue
			}
			stat, err := p.Stat()
			if err != nil {
				break
			}
			for _, match := range cgroupIDs.FindAllStringSubmatch(group.Path, -1) {
				id, started := strings.ReplaceAll(match[1], "_", "-")+match[2], time.Duration(stat.Starttime)*tick
				if oldest, seen := found[id]; !seen || started < oldest {
					found[id] = started
				}
			}
			break
		}
	}
	return found
}

func (h Host) kubeletHealth(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, h.HealthURL, nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("the kubelet does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the kubelet's health endpoint says %s", response.Status)
	}
	return nil
}

// hasManifest reports whether the node is still meant to run the static pod.
func (h Host) hasManifest(name string) bool {
	for _, dir := range manifestDirs {
		// The kubelet skips files that start with a dot.
		files, _ := filepath.Glob(filepath.Join(h.Root, dir, "[^.]*"))
		for _, file := range files {
			var pod metav1.PartialObjectMetadata
			if content, err := os.ReadFile(file); err == nil && yaml.Unmarshal(content, &pod) == nil && pod.Name == name {
				return true
			}
		}
	}
	return false
}
