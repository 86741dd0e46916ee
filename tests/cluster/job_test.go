package cluster_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"
	"sigs.k8s.io/yaml"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/tests/vm"
)

func TestJobUnderARealKubelet(t *testing.T) {
	n := newKubeNode(t, testkube.Options{Controllers: []string{"job"}, Pods: true})
	n.cluster.Kubectl(t, "delete", "daemonset", "osupgrade", "-n", "osupgrade")
	n.applyPlans()
	v1 := n.release("1.0")
	v2 := n.release("2.0", vm.Script("usr/lib/osupgrade/health.d/gate", "test -e /run/healthy"))
	broken := n.release("3.0", vm.File{Path: "usr/lib/x86_64-linux-gnu/systemd/libsystemd-core-252.so", Data: "not a library"})
	iso := n.lab.Publish("os/node:iso", testimage.ISOCarrier(4<<20))
	n.join(v1)

	t.Log("a good release completes after one reboot and the confirm")
	n.addWorkload("web")
	n.create(planJob(t, "good", "hash", v2.Version))
	n.awaitReboot("good")
	n.WantBoots(1, 2)
	n.WaitShell()
	n.Eventually("grep -qs 'its confirm waits for' /var/log/pods/*/*/*.log")
	if end := n.ending("good"); end != "" || n.Status().Deployment(2).State != "trial" {
		t.Fatalf("ahead of the confirm the Job is %q, and the node has %+v", end, n.Status())
	}
	n.wantService(false)
	n.Run("touch /run/healthy")
	n.wantEnd("good", batchv1.JobComplete, 0, "confirmed: 2.0")
	n.WantVersion(v2)
	n.wantAllBoots("1 2")

	t.Log("a Plan that runs again, as for a rotated Secret, drains nothing")
	n.addWorkload("web")
	n.create(planJob(t, "again", "another hash", v2.Version))
	n.wantEnd("again", batchv1.JobComplete, 0, "confirmed: 2.0")
	if prepare := n.exits("again")[0]; !strings.HasPrefix(prepare.Message, "up-to-date: ") {
		t.Errorf("its prepare step says %q", prepare.Message)
	}
	n.wantService(true)

	t.Log("an ISO image is refused")
	n.create(plainJob(t, "iso", iso))
	n.wantEnd("iso", batchv1.JobFailed, 3, "iso-image: ")

	t.Log("a broken release fails, with the node Ready on the old system")
	n.create(plainJob(t, "broken", broken.Name))
	n.awaitReboot("broken")
	n.WantBoots(3, 3, 2)
	n.WaitShell()
	n.wantEnd("broken", batchv1.JobFailed, 5, "failed-before: 3.0")
	n.wantReady()
	n.WantVersion(v2)
	n.wantAllBoots("1 2 3 3 2")
}

func (n *kubeNode) applyPlans() {
	n.cluster.Kubectl(n.t, "create", "-f", *crds)
	n.cluster.Kubectl(n.t, "wait", "--for=condition=Established", "--timeout=4m", "crd", "--all")
	n.cluster.Kubectl(n.t, "create", "namespace", planNamespace)
	n.cluster.Kubectl(n.t, "apply", "-k", deploy+"/plans")
}

func readManifest[T any](t *testing.T, name string) (manifest T) {
	data, err := os.ReadFile(deploy + "/" + name)
	testenv.Check(t, err)
	testenv.Check(t, yaml.Unmarshal(data, &manifest))
	return manifest
}

func plainJob(t *testing.T, name, image string) *batchv1.Job {
	job := readManifest[batchv1.Job](t, "job/job.yaml")
	job.Name, job.Spec.Template.Spec.Containers[0].Args[1] = name, image
	return &job
}

// planJob is what system-upgrade-controller makes of our Plan.
func planJob(t *testing.T, name, hash, version string) *batchv1.Job {
	plan := readManifest[struct {
		Spec struct{ Prepare, Upgrade corev1.Container }
	}](t, "plans/control-plane.yaml").Spec
	job := plainJob(t, name, "")
	pod := &job.Spec.Template.Spec
	job.Spec.Template.Labels = map[string]string{"upgrade.cattle.io/controller": "system-upgrade-controller"}
	pod.ServiceAccountName, pod.AutomountServiceAccountToken = "osupgrade-job", nil
	plan.Prepare.Name, plan.Upgrade.Name = "prepare", "upgrade"
	plan.Upgrade.SecurityContext = pod.Containers[0].SecurityContext
	for _, c := range []*corev1.Container{&plan.Prepare, &plan.Upgrade} {
		c.VolumeMounts = pod.Containers[0].VolumeMounts
		c.Env = []corev1.EnvVar{
			{Name: "SYSTEM_UPGRADE_PLAN_NAME", Value: controlPlane},
			{Name: "SYSTEM_UPGRADE_PLAN_LATEST_VERSION", Value: version},
			{Name: "SYSTEM_UPGRADE_PLAN_LATEST_HASH", Value: hash},
			{Name: "SYSTEM_UPGRADE_NODE_NAME", Value: nodeName},
		}
	}
	pod.InitContainers, pod.Containers = []corev1.Container{plan.Prepare}, []corev1.Container{plan.Upgrade}
	return job
}

func (n *kubeNode) jobs() batchclient.JobInterface {
	return batchclient.NewForConfigOrDie(n.cluster.Config(testkube.Admin)).Jobs(planNamespace)
}

func (n *kubeNode) create(job *batchv1.Job) {
	_, err := n.jobs().Create(n.t.Context(), job, metav1.CreateOptions{})
	testenv.Check(n.t, err)
}

// ending is empty for a Job that runs.
func (n *kubeNode) ending(name string) batchv1.JobConditionType {
	job, err := n.jobs().Get(n.t.Context(), name, metav1.GetOptions{})
	testenv.Check(n.t, err)
	for _, c := range job.Status.Conditions {
		if (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue {
			return c.Type
		}
	}
	return ""
}

// wantEnd checks how a Job ends, and what its last pod tells the cluster.
func (n *kubeNode) wantEnd(name string, want batchv1.JobConditionType, exit int32, message string) {
	n.t.Helper()
	testkube.Eventually(n.t, func() error {
		if n.ending(name) == "" {
			return fmt.Errorf("the Job %s still runs", name)
		}
		return nil
	})
	var last corev1.ContainerStateTerminated
	for _, last = range n.exits(name) {
		n.t.Logf("exit %d: %s", last.ExitCode, last.Message)
	}
	if got := n.ending(name); got != want || last.ExitCode != exit || !strings.HasPrefix(last.Message, message) {
		n.t.Fatalf("the Job %s is %s, want %s with exit %d and %q", name, got, want, exit, message)
	}
}

// exits lists how the Job's containers have ended, in order.
func (n *kubeNode) exits(name string) (ends []corev1.ContainerStateTerminated) {
	pods, err := n.cluster.Client.Core.Pods(planNamespace).List(n.t.Context(), metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=" + name})
	testenv.Check(n.t, err)
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, pod := range pods.Items {
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if c.State.Terminated != nil {
				ends = append(ends, *c.State.Terminated)
			}
		}
	}
	return ends
}

// awaitReboot gives up at once if the Job ends, or one of its containers fails.
func (n *kubeNode) awaitReboot(name string) {
	n.t.Helper()
	before := n.boots()
	testkube.Eventually(n.t, func() error {
		for _, end := range n.exits(name) {
			// The shutdown may kill a container.
			if end.ExitCode > 0 && end.ExitCode < 6 || end.Reason == "StartError" || n.ending(name) != "" {
				n.t.Fatalf("ahead of the reboot: %+v", end)
			}
		}
		if n.boots() == before {
			return fmt.Errorf("the Job %s did not reboot the node", name)
		}
		return nil
	})
}
