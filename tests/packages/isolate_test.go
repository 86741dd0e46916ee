package packages_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"regexp"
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

// Every target of the Makefile runs, in a copy of the checkout in which the programs that
// it starts only record their PID namespace. tests/cmd/stories tests its own use of the script.
func TestMakeIsolatesEveryTestAndInstallation(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	testenv.Run(t, "cp", "-r", checkout+"/Makefile", checkout+"/mk", checkout+"/scripts", checkout+"/api", dir)
	testenv.Run(t, "env", "-C", dir, "mkdir", "-p", "bin", "conda/bin", "packaging", "tests/vm")
	recorder := "#!/bin/sh\necho \"$(readlink /proc/self/ns/pid) ${0##*/} $*\" >>'" + dir + "/calls'\n"
	for _, program := range []string{"conda/bin/go", "conda/bin/golangci-lint", "scripts/deps", "packaging/install", "packaging/package"} {
		testenv.Check(t, os.WriteFile(dir+"/"+program, []byte(recorder), 0o755))
	}
	targets := strings.Fields(testenv.Run(t, "sh", "-c", `sed -n 's/^\.PHONY://p' "$1"/Makefile "$1"/mk/*`, "-", dir))
	// Without a real Go some recipes fail, and the rest must run all the same.
	testenv.Run(t, "env", append([]string{"OSUPGRADE_CACHE=" + dir, "make", "--ignore-errors", "-C", dir}, targets...)...)

	ours, err := os.Readlink("/proc/self/ns/pid")
	testenv.Check(t, err)
	calls, err := os.ReadFile(dir + "/calls")
	testenv.Check(t, err)
	for _, command := range []string{"go test", "deps demo", "deps test", "deps arm64", "deps lint", "install"} {
		found := regexp.MustCompile(`(?m)^(\S+) `+command+`\b.*`).FindAllStringSubmatch(string(calls), -1)
		if len(found) == 0 {
			t.Errorf("no target runs %q:\n%s", command, calls)
		}
		for _, call := range found {
			if call[1] == ours {
				t.Errorf("not isolated: %s", call[0])
			}
		}
	}
}
