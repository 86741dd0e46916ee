package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// extractArgs checks every digest and builds the index, as an upgrade does.
func (l *lab) extractArgs(image, dir string, flags ...string) []string {
	return append([]string{l.program, "extract", "--json", "--tls-verify=false", "--index", dir + ".index", image, dir}, flags...)
}

func (d disk) on(kind, name string, run func(dir string) sample) contender {
	return contender{name, func() sample { return d.onFresh(kind, run) }}
}

func (d disk) osupgrade(name, image string, flags ...string) contender {
	return d.on("ext4", name, func(dir string) sample { return d.timed(dir, d.extractArgs(image, dir, flags...)...) })
}

func (d disk) script(kind, name, script, image string) contender {
	return d.on(kind, name, func(dir string) sample { return d.timed(dir, "bash", "-eo", "pipefail", "-c", script, "-", image, dir) })
}

func (d disk) crane(kind, image string) contender {
	testenv.Need(d, "crane", "tar")
	return d.script(kind, "crane export | tar", `crane export --insecure "$1" - | tar -xp --numeric-owner --xattrs -C "$2"`, image)
}

// umoci keeps its copy of the blobs in memory, and makes no manifest of the tree.
func (d disk) umoci(image string) contender {
	testenv.Need(d, "skopeo", "umoci")
	return d.script("ext4", "skopeo, then umoci", `layout=$(mktemp -d -p /dev/shm); trap 'rm -r "$layout"' EXIT
		skopeo --insecure-policy copy -q --src-tls-verify=false "docker://$1" "oci:$layout:x"
		umoci raw unpack --image "$layout:x" "$2/rootfs"`, image)
}

const containerdConfig = `version = 2
root = %[1]q
state = "%[2]s/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
[grpc]
address = "%[2]s/socket"
# Version 2.2 and later unpack in parallel only when told to.
[plugins."io.containerd.transfer.v1.local"]
max_concurrent_unpacks = 3
`

// containerd leaves a directory for each layer, and not one tree.
func (d disk) containerd(image string) contender {
	testenv.Need(d, "ctr")
	version := regexp.MustCompile(`\d+\.\d+`).FindString(testenv.Run(d, "containerd", "--version"))
	return d.on("ext4", "containerd "+version, func(dir string) (s sample) {
		// The name of a socket must be short.
		run, err := os.MkdirTemp("", "containerd")
		check(d, err)
		defer func() { check(d, os.RemoveAll(run)) }()
		config, socket := filepath.Join(run, "config.toml"), filepath.Join(run, "socket")
		check(d, os.WriteFile(config, fmt.Appendf(nil, containerdConfig, dir, run), 0o644))
		daemon := exec.Command("containerd", "--config", config)
		daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		check(d, daemon.Start())
		defer func() {
			s.peak = max(s.peak, d.peakOf(daemon.Process.Pid))
			check(d, daemon.Process.Signal(syscall.SIGTERM))
			check(d, daemon.Wait())
			s.cpu += daemon.ProcessState.UserTime() + daemon.ProcessState.SystemTime()
		}()
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			if _, err := os.Stat(socket); err == nil {
				break
			}
		}
		testenv.Run(d, "ctr", "--address", socket, "version")
		return d.timed(dir, "ctr", "--address", socket, "images", "pull", "--plain-http", image)
	})
}

func (l *lab) peakOf(pid int) (bytes int64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(l, err)
	_, err = fmt.Sscanf(regexp.MustCompile(`VmHWM:.*`).FindString(string(status)), "VmHWM: %d", &bytes)
	check(l, err)
	return bytes << 10
}
