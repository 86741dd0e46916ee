package packages_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func isolated(t *testing.T, script string) *exec.Cmd {
	testenv.NeedRoot(t)
	return exec.Command(checkout+"/scripts/isolate", "sh", "-c", script)
}

func TestIsolateLeavesNoMountOrZombie(t *testing.T) {
	dir := t.TempDir()
	cmd := isolated(t, `read dir; mount -t tmpfs none "$dir" && touch "$dir/file" && echo "parent $PPID"
		orphan=$(sh -c 'true & echo $!')
		timeout 20 sh -c "while [ -e /proc/$orphan ]; do sleep .05; done" && exit 7`)
	cmd.Stdin = strings.NewReader(dir + "\n")
	rig.Capture(t, cmd).Want(t, 7, "parent 1")
	if _, err := os.Stat(dir + "/file"); err == nil {
		t.Error("the mount outlived the command")
	}
}

func TestIsolateEndsOnASignal(t *testing.T) {
	// A terminal signals the whole group, and make only its child.
	for signal, sign := range map[syscall.Signal]int{syscall.SIGINT: -1, syscall.SIGTERM: 1} {
		cmd := isolated(t, "setsid sleep 60 & echo ready; exec sleep 60")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		out, err := cmd.StdoutPipe()
		testenv.Check(t, err)
		testenv.Check(t, cmd.Start())
		_, err = bufio.NewReader(out).ReadString('\n')
		testenv.Check(t, err)
		testenv.Check(t, syscall.Kill(sign*cmd.Process.Pid, signal))
		// The pipe closes when the last process inside is gone.
		testenv.Check(t, out.(*os.File).SetReadDeadline(time.Now().Add(30*time.Second)))
		if _, err := io.ReadAll(out); err != nil || cmd.Wait() == nil {
			t.Errorf("after %v: %v, %v", signal, err, cmd.ProcessState)
		}
	}
}

func TestMakeIsolatesEveryTestAndInstallation(t *testing.T) {
	goals := strings.Fields("demo test test-vm test-soak test-power test-fleet test-cluster test-packages bench lint install")
	for line := range strings.Lines(testenv.Run(t, "make", append([]string{"-n", "-C", checkout}, goals...)...)) {
		for _, command := range []string{"go test", "scripts/deps demo", "scripts/deps test", "scripts/deps lint", "packaging/install"} {
			if strings.Contains(line, command) && !strings.Contains(line, "scripts/isolate "+command) {
				t.Errorf("not isolated: %s", line)
			}
		}
	}
}
