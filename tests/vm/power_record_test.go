package vm_test

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

// recording is every write and flush of a node's life.
type recording struct {
	lab       *vm.Lab
	layout    string
	installed string // the disk before the first write
	log       *os.File
	epochs    []writelog.Epoch
	steps     []step
	releases  map[int]vm.Release // by deployment
	trees     map[int]tree
	machineID string
	choices   map[string]choice // by what the disk holds outside data
	mended    atomic.Int32      // states whose pool the early guard had to mend
	// judge says what a cut has lost of the disk that it left.
	judge func(t *testing.T, disk string, c cut) error
}

// step is something that the node did, and what it has promised by finishing it.
type step struct {
	name         string
	began, ended int    // counted in flushes
	boots        int    // this deployment is next
	good         int    // this one is confirmed
	edit         string // this file is in /etc, and holds its own name
}

// recordFirstBoot installs the first of so many releases, and boots it on a disk of this size.
func recordFirstBoot(t *testing.T, lab *vm.Lab, layout string, releases int, diskSize int64) (*recording, *vm.Node) {
	rec := &recording{lab: lab, layout: layout, releases: map[int]vm.Release{}, trees: map[int]tree{}, choices: map[string]choice{}}
	rec.judge = rec.checkState
	for id := 1; id <= releases; id++ {
		version := fmt.Sprintf("%d.0.0", id)
		rec.releases[id] = lab.Release(version, vm.File{Path: "etc/release", Data: version}, vm.File{Path: "var/lib/app/" + version, Data: version},
			vm.File{Path: "opt/app/first", Data: version}, vm.File{Path: "opt/app/second", Data: version}, vm.File{Path: "opt/app/" + version + "/only", Data: version})
		rec.trees[id] = treeOf(t, lab, rec.releases[id])
	}
	n := lab.Install(rec.releases[1], vm.Options{Layout: layout})
	// The first boot grows data, and so rewrites both GPTs.
	testenv.Check(t, os.Truncate(n.Disk, diskSize))
	rec.installed, n.Config.WriteLog = n.Disk+".installed", n.Disk+".log"
	vm.CopyDisk(t, rec.installed, n.Disk)
	var err error
	rec.log, err = os.Create(n.Config.WriteLog)
	testenv.Check(t, err)
	t.Cleanup(func() { _ = rec.log.Close() })

	rec.do(t, step{name: "the first boot", boots: 1}, n.Boot)
	rec.machineID = n.Run("cat /etc/machine-id")
	return rec, n
}

// record installs the first of so many releases, upgrades through the others, and
// rolls the last one back.
func record(t *testing.T, lab *vm.Lab, layout string, releases int) *recording {
	rec, n := recordFirstBoot(t, lab, layout, releases, 4<<30+256<<20)
	for id := 2; id <= releases; id++ {
		r := rec.releases[id]
		rec.do(t, step{name: "the upgrade to " + r.Version, boots: id}, func() { n.Run("osupgrade upgrade " + r.Name) })
		edit := fmt.Sprintf("edit-%d", id)
		rec.do(t, step{name: "an edit", boots: id, edit: edit}, func() { n.Run(fmt.Sprintf("printf %s > /etc/%[1]s; sync /etc/%[1]s /etc", edit)) })
		rec.do(t, step{name: "the trial of " + r.Version, boots: id, good: id}, func() {
			rebootInto(n, id)
			n.WantVersion(r)
		})
	}
	rec.do(t, step{name: "the rollback", boots: releases - 1}, func() { n.Run("osupgrade rollback") })
	rec.do(t, step{name: "the boot after the rollback", boots: releases - 1}, func() {
		rebootInto(n, releases-1)
		n.WantOutput(fmt.Sprintf("cat /etc/edit-%d", releases), fmt.Sprintf("edit-%d", releases))
	})
	rec.do(t, step{name: "idling", boots: releases - 1}, func() { n.Run("sync") })
	n.PowerCut()
	for _, s := range rec.steps {
		t.Logf("flushes %d to %d: %s", s.began, s.ended, s.name)
	}
	return rec
}

func (rec *recording) do(t *testing.T, s step, action func()) {
	s.began = len(rec.epochs)
	action()
	var err error
	rec.epochs, err = writelog.Read(rec.log)
	testenv.Check(t, err)
	s.ended = len(rec.epochs)
	rec.steps = append(rec.steps, s)
}

// promise is what must hold after a cut.
type promise struct {
	during string
	boots  []int // one of these
	good   int   // if it boots, this one is not on trial again
	edits  []string
}

// promise holds the node to every step that returned before the next flush. At
// that moment the power could have gone, and left just this state.
func (rec *recording) promise(c cut) promise {
	p := promise{boots: []int{1}}
	for _, s := range rec.steps {
		switch {
		case s.ended <= c.epoch:
			p.during, p.boots, p.good = "the end of "+s.name, []int{s.boots}, max(p.good, s.good)
			if s.edit != "" {
				p.edits = append(p.edits, s.edit)
			}
		case s.began < c.epoch, s.began == c.epoch && c.partial:
			p.during, p.boots = s.name, append(p.boots, s.boots)
		}
	}
	return p
}
