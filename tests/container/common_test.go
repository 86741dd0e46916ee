package container_test

import (
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/container"
)

func TestMain(m *testing.M) {
	container.Main()
	os.Exit(m.Run())
}

type file = container.File

func newLab(t *testing.T) *container.Lab {
	t.Parallel()
	return container.NewLab(t)
}

// goodNode is a node that is off, with release 1 as deployment 1.
func goodNode(t *testing.T, o container.Options) (*container.Lab, *container.Node, container.Release) {
	t.Helper()
	lab := newLab(t)
	v1 := lab.Release("1")
	return lab, lab.Install(v1, o), v1
}

// wantFallback sees deployment 2 tried once, and finds the node on its old system. The history must have each phrase.
func wantFallback(n *container.Node, old container.Release, reason string, phrases ...string) {
	n.Boot(2, 1)
	n.WantVersion(old)
	n.WantFailed(2, reason)
	n.Run("osupgrade history", phrases...)
}

// destroyData reaches the spare superblocks too, from which e2fsck could repair it.
func destroyData(n *container.Node) {
	const group = 128 << 20
	n.PowerCut()
	data, noise := n.Disk.Partition(partition.Data), testimage.Noise(6, 4<<20)
	for at := int64(0); at+4<<20 < data.Size; at += group {
		n.Disk.Poke(n.Disk.Path, data.Start+at, noise)
	}
}

func wantOnConsole(t *testing.T, n *container.Node, phrase string) {
	t.Helper()
	if !strings.Contains(n.Console(), phrase) {
		t.Fatalf("the console does not say %q", phrase)
	}
}

// guardRuns is a script that succeeds while there is a guard.
const guardRuns = "grep -qs osupgrade-trial-guar[d] /proc/[0-9]*/cmdline"

// asNobody runs a command of osupgrade's without root.
const asNobody = "HOME=/nonexistent setpriv --reuid=65534 --regid=65534 --clear-groups osupgrade "
