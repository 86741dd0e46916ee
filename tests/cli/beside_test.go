package cli_test

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// startUntil starts a command, and returns once its log has a line with the phrase.
func startUntil(t *testing.T, phrase string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := rig.Command(t, args...)
	stderr, err := cmd.StderrPipe()
	testenv.Check(t, err)
	testenv.Check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() }) // it may have ended
	var log []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if log = append(log, lines.Text()); strings.Contains(lines.Text(), phrase) {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return cmd
		}
	}
	t.Fatalf("%v ended without saying %q: %q", args, phrase, log)
	return nil
}

// slowUpgrade gives a node, its name for --disk, its next image, and an upgrade to that which stays in the middle of its write.
func slowUpgrade(t *testing.T, layout api.Layout, device func(*rig.Disk) string) (d *rig.Disk, disk, v2 string, slow *exec.Cmd) {
	registry := testimage.StartRegistry(t)
	d = rig.Install(t, registry.Push(t, "os:1", testimage.OS("1")), layout, "--tls-verify=false")
	v2 = registry.Push(t, "os:2", testimage.OS("2", file{Path: "usr/big", Data: testimage.Noise(2, 16<<20)}))
	disk = device(d)
	return d, disk, v2, startUntil(t, "read ", "upgrade", v2, "--limit-rate", "100K", "--disk", disk)
}

func asFile(d *rig.Disk) string { return d.Path }

// loopOffsets lists where in the file each of its loop devices starts.
func loopOffsets(t *testing.T, path string) []string {
	return slices.Sorted(slices.Values(strings.Fields(testenv.Run(t, "losetup", "--noheadings", "--output", "OFFSET", "--associated", path))))
}

func TestReadersWorkBesideAnUpgrade(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d, _, v2, slow := slowUpgrade(t, layout, asFile)
		for _, args := range [][]string{{"doctor"}, {"verify"}, {"diff"}, {"diff", "--local"}, {"history"}, {"reset", "--dry-run"}} {
			d.Run(args...).Want(t, 0)
		}
		d.Run("check", v2).Want(t, 100)
		d.Expect(0, "dry-run/would-upgrade", "upgrade", v2, "--dry-run")
		if status := d.Status(); rig.Summary(status) != "*1:good" || len(status.Faults) > 0 {
			t.Errorf("status beside the upgrade: %+v", status)
		}

		reader := startUntil(t, "unsigned", "upgrade", v2, "--dry-run", "--limit-rate", "100K", "--disk", d.Path)
		if offsets := loopOffsets(t, d.Path); len(slices.Compact(slices.Clone(offsets))) != len(offsets) {
			t.Errorf("a partition has two loop devices: %v", offsets)
		}
		for _, cmd := range []*exec.Cmd{slow, reader} {
			testenv.Check(t, cmd.Process.Kill())
			_ = cmd.Wait() // it was killed
		}
		d.WantDetached()
		d.Expect(0, "armed/armed", "upgrade", v2)
		d.Run("verify").Want(t, 0)
	})
}

func TestStatusShowsAStagingUntilItsRunDies(t *testing.T) {
	t.Parallel()
	d, _, v2, slow := slowUpgrade(t, api.AB, asFile)
	if s := d.Status().Staging; s == nil || s.Image != v2 || s.Step != api.StepWriting || s.Done == 0 || s.Done >= s.Total {
		t.Errorf("the staging is %+v", s)
	}
	d.Run("status").Want(t, 0, "Staging: "+v2, "Progress: unpacking the layers:", "of 16.0 MiB")
	testenv.Check(t, slow.Process.Kill())
	_ = slow.Wait() // it was killed
	if s := d.Status().Staging; s != nil {
		t.Errorf("a dead run still shows: %+v", s)
	}
	log := d.Run("upgrade", v2).Want(t, 0).Stderr
	if _, after, _ := strings.Cut(log, "read 16.0 MiB of 16.0 MiB"); !strings.Contains(after, "putting the files in place") || !strings.Contains(after, "flushing") {
		t.Errorf("nothing says what goes on after the last layer:\n%s", log)
	}
}

func TestReadersJoinAnUpgradeOfABlockDevice(t *testing.T) {
	t.Parallel()
	_, device, v2, _ := slowUpgrade(t, api.AB, func(d *rig.Disk) string {
		device := strings.TrimSpace(testenv.Run(t, "losetup", "--find", "--show", d.Path))
		t.Cleanup(func() { testenv.Run(t, "losetup", "--detach", device) })
		testenv.Run(t, "partx", "--update", device)
		return device
	})
	rig.Run(t, "doctor", "--disk", device).Want(t, 0)
	before := loopOffsets(t, device)
	startUntil(t, "unsigned", "upgrade", v2, "--dry-run", "--limit-rate", "100K", "--disk", device)
	if offsets := loopOffsets(t, device); !slices.Equal(offsets, before) {
		t.Errorf("the reader has attached loop devices of its own: %v, and before %v", offsets, before)
	}
}

func TestAWriterWaitsAndSaysForWhat(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d, _, v2, slow := slowUpgrade(t, layout, asFile)
		holder := fmt.Sprintf("process %d", slow.Process.Pid)
		if layout == api.AB {
			d.Run("rollback", "--json").Want(t, 4, `"reason": "busy"`, "waiting for "+holder, "--limit-rate 100K", "try again")
		}
		second := startUntil(t, "waiting for "+holder, "upgrade", v2, "--disk", d.Path)
		testenv.Check(t, slow.Process.Signal(syscall.SIGTERM))
		if err := slow.Wait(); err == nil {
			t.Fatal("an interrupted upgrade reported success")
		}
		testenv.Check(t, second.Wait())
		d.WantState("*2:trial 1:good")
	})
}
