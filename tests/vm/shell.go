package vm

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// Send starts a shell command in the guest, as root, and does not wait for it.
// It suits commands that reboot, whose answer may never come.
func (n *Node) Send(command string) {
	n.tb.Helper()
	n.commands++
	n.Aux.Send(fmt.Sprintf("%d %s\n", n.commands, strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(command)))
}

// Try runs a shell command in the guest.
func (n *Node) Try(command string) Result {
	n.tb.Helper()
	n.Send(command)
	match := n.Aux.Expect(fmt.Sprintf(`\n@%d (\d+) ([^.]*)\.([^.]*)\.|\n@ready\n`, n.commands))
	if match[1] == "" {
		n.tb.Fatalf("the guest rebooted during: %s", command)
	}
	decode := func(s string) string {
		data, err := base64.StdEncoding.DecodeString(s)
		testenv.Check(n.tb, err)
		return string(data)
	}
	code, _ := strconv.Atoi(match[1])
	n.trace("guest: %s", command)
	return Result{code, decode(match[2]), decode(match[3])}
}

// Run runs a shell command that must succeed, and returns its output, trimmed.
func (n *Node) Run(command string) string {
	n.tb.Helper()
	return strings.TrimSpace(n.WantExit(0, command).Stdout)
}

// WantExit runs a shell command that must end with the given code.
func (n *Node) WantExit(code int, command string) Result {
	n.tb.Helper()
	r := n.Try(command)
	if r.Code != code {
		n.Fatalf("%s: want exit %d, got %v", command, code, r)
	}
	return r
}

// WantOutput runs a shell command that must succeed and print want.
func (n *Node) WantOutput(command, want string) {
	n.tb.Helper()
	if got := n.Run(command); got != want {
		n.Fatalf("%s printed %q, want %q", command, got, want)
	}
}

// Eventually repeats a shell command until it succeeds.
func (n *Node) Eventually(command string) {
	n.tb.Helper()
	for deadline := time.Now().Add(qemu.Patience); n.Try(command).Code != 0; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			n.Fatalf("this never succeeded: %s", command)
		}
	}
}

// Fatalf fails the test, with the end of the journal of a guest that is up.
func (n *Node) Fatalf(format string, args ...any) {
	n.tb.Helper()
	n.tb.Errorf(format, args...)
	if n.Machine != nil {
		n.tb.Logf("the end of the journal:\n%s", n.Try("journalctl -b -n 40 -o short-monotonic --no-hostname").Stdout)
	}
	n.tb.FailNow()
}
