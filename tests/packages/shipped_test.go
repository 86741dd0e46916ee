package packages_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

const (
	newerVersion = "v99.0.0"
	agentVersion = "/proc/$(systemctl show -P MainPID osupgrade.service)/exe version"
)

// newerPackage is the files of a package with a later version.
func newerPackage(t *testing.T) (files []vm.File) {
	binary, root := filepath.Join(t.TempDir(), "osupgrade"), t.TempDir()
	testenv.Run(t, "env", "-C", checkout, "CGO_ENABLED=0", "go", "build", "-tags=containers_image_openpgp",
		"-ldflags=-s -w -X main.version="+newerVersion, "-o", binary, "./cmd/osupgrade")
	runMake(t, "build")
	testenv.Run(t, "env", "-C", checkout, "packaging/install", binary, root+"/usr")
	testenv.Check(t, fs.WalkDir(os.DirFS(root), ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		file := vm.File{Path: path}
		if path == "usr/bin/osupgrade" {
			file.Mode = 0o755
		}
		data, err := os.ReadFile(filepath.Join(root, path))
		file.Data = string(data)
		files = append(files, file)
		return err
	}))
	return files
}

func TestAnImageShipsANewerOsupgrade(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	newer := newerPackage(t)
	v1, v3 := lab.Release("1.0"), lab.Release("3.0", newer...)
	sick := lab.Release("2.0", append(newer,
		vm.Script("usr/lib/osupgrade/health.d/sick", agentVersion+"; exit 1"),
		vm.File{Path: "etc/osupgrade/config.d/50-health.yaml", Data: "health:\n  timeout: 60s\n"})...)
	older := strings.TrimSpace(lab.Osupgrade("version").Stdout)
	key, err := os.ReadFile(testsign.NewKey(t).Public)
	testenv.Check(t, err)
	n := lab.Install(v1, vm.Options{Etc: []vm.File{{Path: "cosign.pub", Data: string(key)}}})
	n.Upgrade(sick)

	t.Log("the newer one boots the trial, and gives it up")
	n.PowerOn()
	n.WantBoots(2, 1)
	n.WaitUp()

	t.Log("the older one reads what it wrote, and goes on")
	n.WantOutput("osupgrade version", older)
	n.WantOutput(agentVersion, older)
	n.WantFailed(2, "checks")
	if history := n.Run("osupgrade history --json"); !strings.Contains(history, newerVersion) {
		t.Errorf("the trial's agent was not the image's:\n%s", history)
	}
	n.WantExit(5, inPod(sick))
	if said := n.WantExit(3, inPod(v3, "--request", "with-a-secret", "--key", "/run/secret")).Stderr; !strings.Contains(said, "signature") {
		t.Errorf("with a key that only the pod has, the job said:\n%s", said)
	}
	n.Send(inPod(v3) + " >/var/job.log 2>&1; echo exit $? >>/var/job.log")
	n.WantBoots(3)
	n.WaitShell()
	if log := n.Run("cat /var/job.log"); !strings.HasSuffix(log, "exit 6") {
		t.Errorf("ahead of the reboot the job said:\n%s", log)
	}

	t.Log("the agent has upgraded with the system")
	n.Run(inPod(v3))
	n.WantVersion(v3)
	for _, command := range []string{"osupgrade version", agentVersion} {
		if got := n.Run(command); !strings.Contains(got, newerVersion) {
			t.Errorf("%s says %s", command, got)
		}
	}
	n.WantOutput(`test "$(systemctl show -P FragmentPath osupgrade.service)" -ef /usr/lib/systemd/system/osupgrade.service && osupgrade verify >/dev/null`, "")
}
