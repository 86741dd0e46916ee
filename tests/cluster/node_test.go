// Package cluster_test checks deploy/ against a real API server, and runs the
// job and the DaemonSet under a real kubelet.
package cluster_test

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

const (
	deploy   = "../../deploy"
	nodeName = "my-node" // as in deploy/job and the guest's kubelet.service
	apiPort  = 6443
)

// kubeNode is a guest that has joined a control plane on the host.
type kubeNode struct {
	*vm.Node
	t       *testing.T
	lab     *vm.Lab
	cluster *testkube.Cluster
	kubelet v1.Layer
}

func newKubeNode(t *testing.T, o testkube.Options) *kubeNode {
	vm.Long(t)
	testenv.Need(t, "kubelet", "skopeo")
	n := &kubeNode{t: t, lab: vm.NewLab(t, debian.Node)}
	o.IPs = append(o.IPs, net.ParseIP(qemu.Host), net.ParseIP(testkube.ServiceIP))
	n.cluster = testkube.Start(t, o)
	n.cluster.Advertise(t, fmt.Sprintf("%s:%d", qemu.Host, apiPort))

	layers, err := testimage.Image{Zstd: true}.With(n.program("kubelet")).Build(t).Layers()
	testenv.Check(t, err)
	n.kubelet = layers[0]

	work := t.TempDir()
	testenv.Run(t, "env", "CGO_ENABLED=0", "go", "build", "-o", work+"/pause", "./testdata/pause")
	n.publishProgram(work + "/pause")
	testenv.Run(t, "go", "run", "../../packaging/image", "-o", work+"/job.tar", "amd64="+n.lab.Binary())
	testenv.Run(t, "skopeo", "copy", "--insecure-policy", "--all", "--dest-tls-verify=false",
		"oci-archive:"+work+"/job.tar", "docker://"+n.lab.Registry.Host+"/osupgrade:latest")
	return n
}

func (n *kubeNode) program(name string) vm.File {
	path, err := exec.LookPath(name)
	testenv.Check(n.t, err)
	data, err := os.ReadFile(path)
	testenv.Check(n.t, err)
	return vm.File{Path: "usr/bin/" + filepath.Base(name), Data: string(data), Mode: 0o755}
}

// publishProgram makes an image of a static program, under the program's name.
func (n *kubeNode) publishProgram(name string) {
	file := n.program(name)
	img, err := mutate.Config(testimage.Image{}.With(file).Build(n.t), v1.Config{Entrypoint: []string{"/" + file.Path}})
	testenv.Check(n.t, err)
	n.lab.Registry.PushImage(n.t, filepath.Base(name)+":latest", img)
}

// release has the kubelet in a layer of its own, which no upgrade fetches again.
func (n *kubeNode) release(version string, files ...vm.File) vm.Release {
	files = append(files, vm.Enable("kube-proxy.socket", "sockets.target"))
	guest := os.DirFS("testdata/guest")
	testenv.Check(n.t, fs.WalkDir(guest, ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(guest, path)
		files = append(files, vm.File{Path: path, Data: string(data)})
		return err
	}))
	r := n.lab.Release(version, append(files, vm.Enable("kubelet.service", "multi-user.target"))...)
	repoTag := strings.TrimPrefix(r.Name, vm.RegistryName+"/")
	img, err := remote.Image(n.lab.Registry.Ref(n.t, repoTag))
	testenv.Check(n.t, err)
	img, err = mutate.AppendLayers(img, n.kubelet)
	testenv.Check(n.t, err)
	n.lab.Registry.PushImage(n.t, repoTag, img)
	digest, err := img.Digest()
	testenv.Check(n.t, err)
	r.Digest = digest.String()
	return r
}

// join installs the release, and boots it.
func (n *kubeNode) join(r vm.Release) {
	kubeconfig := n.cluster.KubeletKubeconfig(n.t, nodeName, fmt.Sprintf("%s:%d", qemu.Host, apiPort))
	n.Node = n.lab.Install(r, vm.Options{
		Layout: "snapshot", Size: "8G",
		Etc:     []vm.File{{Path: "kubernetes/kubeconfig", Data: string(kubeconfig), Mode: 0o600}},
		Machine: qemu.Config{MemoryMB: 2048, Forwards: map[int]string{apiPort: n.cluster.Address}},
	})
	n.Boot()
	n.t.Cleanup(func() {
		if n.t.Failed() {
			n.t.Log(n.cluster.Kubectl(n.t, "describe", "nodes,jobs,leases,pods", "-A"))
			n.t.Log(n.Try(`tail -n 20 /var/log/pods/*/*/*.log; for u in kubelet containerd 'osupgrade*'; do journalctl -b -n 25 -o cat -u "$u" | cut -c -400; done`))
		}
	})
	n.wantReady()
}

// wantReady waits until the kubelet of this very boot says so.
func (n *kubeNode) wantReady() {
	n.t.Helper()
	bootID := n.Run("cat /proc/sys/kernel/random/boot_id")
	testkube.Eventually(n.t, func() error {
		node, err := n.cluster.Client.Core.Nodes().Get(n.t.Context(), nodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && node.Status.NodeInfo.BootID == bootID {
				return nil
			}
		}
		return fmt.Errorf("the node is not Ready in the boot %s: %+v", bootID, node.Status.Conditions)
	})
	n.t.Log("the node is Ready")
}

// boots lists every deployment that GRUB has started since power-on.
func (n *kubeNode) boots() string {
	var ids []string
	for _, match := range regexp.MustCompile(qemu.BootingPattern).FindAllStringSubmatch(n.Console.Text(), -1) {
		ids = append(ids, match[1])
	}
	return strings.Join(ids, " ")
}

func (n *kubeNode) wantAllBoots(want string) {
	n.t.Helper()
	if got := n.boots(); got != want {
		n.t.Fatalf("GRUB started %s, want %s", got, want)
	}
}

// addWorkload starts a pod that a drain may evict.
func (n *kubeNode) addWorkload(name string) {
	n.cluster.AddPod(n.t, nodeName, name, func(p *corev1.Pod) {
		p.Spec.HostNetwork, p.Spec.Containers[0].Image = true, "registry.example/pause:latest"
	})
}

// wantService checks that the node is in service with its workload, or else cordoned and without it.
func (n *kubeNode) wantService(want bool) {
	n.t.Helper()
	cordoned, pods := n.cluster.Node(n.t, nodeName).Spec.Unschedulable, n.cluster.Pods(n.t, nodeName)
	if cordoned == want || slices.Contains(pods, "web") != want {
		n.t.Fatalf("the node is cordoned: %v, and has the pods %v", cordoned, pods)
	}
}
