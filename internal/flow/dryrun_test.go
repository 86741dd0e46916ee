package flow_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// fingerprint changes with any write below a directory.
func fingerprint(t *testing.T, dir string) string {
	return testenv.Run(t, "find", dir, "-printf", `%p %i %s %m %C@\n`)
}

// adoptedDirs is an adopted machine in a directory, which may only be read.
type adoptedDirs struct {
	machine.Offline
	t *testing.T
	m *adopted.Layout
}

func newAdoptedDirs(t *testing.T) adoptedDirs {
	testenv.NeedRoot(t)
	root := t.TempDir()
	writeBelow(t, root, "boot/grub/grub.cfg", "source ${config_directory}/custom.cfg\n")
	writeBelow(t, root, adopted.Spool+"/layer", "downloaded")
	m := &adopted.Layout{RootDir: root, BootDir: root + "/boot", Record: adopted.Record{OldName: "Old", Root: volume.Volume{UUID: "1"}, Menu: "grub/grub.cfg"}}
	testenv.Check(t, m.Begin(time.Now()))
	return adoptedDirs{t: t, m: m}
}

func (a adoptedDirs) node() *flow.Node {
	return &flow.Node{Machine: a, Host: host.BeingAdopted(host.Adoption{})}
}

func (a adoptedDirs) Open(_ context.Context, access machine.Access) (*machine.Parts, error) {
	if access.Writes() {
		a.t.Error("the machine was opened for writing")
	}
	m := a.m
	return &machine.Parts{Booted: 1, Layout: m.Parts(false), Adoption: m, Close: func() error { return nil }}, nil
}

func TestDryRunsOfAnAdoptedMachineOnlyRead(t *testing.T) {
	a := newAdoptedDirs(t)
	// A command that writes would make this file anew.
	testenv.Check(t, os.Remove(a.m.Counter()+"/grub/grubenv.spare"))
	before := fingerprint(t, a.m.RootDir)
	if r, err := a.node().Undo(t.Context(), flow.Consent{DryRun: true}); err != nil || r.Reason != "would-undo" {
		t.Errorf("the undo gave %+v, %v", r, err)
	}
	if _, err := a.node().Finish(t.Context(), flow.Consent{DryRun: true}); err == nil {
		t.Error("a machine with only its old system would be finished")
	}
	if after := fingerprint(t, a.m.RootDir); after != before {
		t.Errorf("the machine was\n%s\nand is\n%s", before, after)
	}
}

func TestDryRunsOfANodeOnlyRead(t *testing.T) {
	n := newAccountNode(t, withUsers("app:990")...)
	dirs := []string{string(n.data), filepath.Dir(n.Records()), filepath.Dir(n.Root())}
	all := func() (text string) {
		for _, dir := range dirs {
			text += fingerprint(t, dir)
		}
		return text
	}
	before, request := all(), n.request("2", withUsers("app:991", "new:990")...)
	request.DryRun = true
	upgrade, err := n.Node.Upgrade(t.Context(), request)
	testenv.Check(t, err)
	reset, err := n.Node.Reset(t.Context(), nil, flow.Consent{DryRun: true})
	testenv.Check(t, err)
	if after := all(); upgrade.Outcome != api.DryRun || reset.Outcome != api.DryRun || after != before {
		t.Errorf("the node was\n%s\nand is\n%s", before, after)
	}
}
