package vm_test

import (
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
)

// brokenInit spoils a library that only PID 1 loads.
var brokenInit = vm.File{Path: "usr/lib/x86_64-linux-gnu/systemd/libsystemd-core-252.so", Data: "not a library"}

// impatient is for a release that is meant to fail. It travels in the image, so
// that the good ones keep the default timeout and do not fail on a loaded host.
var impatient = vm.File{Path: "etc/osupgrade/config.d/50-health.yaml", Data: "health:\n  timeout: 30s\n"}

func eachLayout(t *testing.T, story func(t *testing.T, layout string)) {
	for _, layout := range []string{"ab", "snapshot"} {
		t.Run(layout, func(t *testing.T) { story(t, layout) })
	}
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

// rebootInto restarts the node, and follows GRUB through these deployments.
func rebootInto(n *vm.Node, ids ...int) {
	n.Console.Skip()
	n.Send("systemctl reboot")
	n.WantBoots(ids...)
	n.WaitUp()
}

// bootInto is rebootInto for a node that is off.
func bootInto(n *vm.Node, ids ...int) {
	n.PowerOn()
	n.WantBoots(ids...)
	n.WaitUp()
}
