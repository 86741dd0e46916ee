package cli_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	testenv.Check(t, err)
	if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has the mode %04o, want %04o", path, got, want)
	}
}

// inShell runs osupgrade after a line of shell.
func inShell(t *testing.T, line string, args ...string) rig.Output {
	t.Helper()
	return rig.Capture(t, exec.Command("sh", append([]string{"-c", line + `; exec "$@"`, "-", testenv.Binary(t)}, args...)...))
}

// asNobody runs a command in dir, as a user who could not get there.
func asNobody(t *testing.T, dir string, args ...string) rig.Output {
	t.Helper()
	cmd := exec.Command("setpriv", append([]string{"--reuid=65534", "--regid=65534", "--clear-groups"}, args...)...)
	cmd.Dir = dir
	return rig.Capture(t, cmd)
}

func TestADiskIsItsOwnersAlone(t *testing.T) {
	t.Parallel()
	v1 := release(t, "1")
	raw := rig.Install(t, v1, api.AB)
	wantMode(t, raw.Path, 0o600)
	raw.Mount(partition.Data, func(dir string) { wantMode(t, dir, 0o700) })
	testenv.Check(t, os.Chmod(raw.Path, 0o644))
	raw.Want(0, "install", v1, "--yes")
	wantMode(t, raw.Path, 0o600)

	// The stand-in notes the modes that the two unfinished files have once they are full.
	d := diskNamed(t, "node.qcow2")
	qemuImg, err := exec.LookPath("qemu-img")
	testenv.Check(t, err)
	bin := tree(t, "qemu-img", fmt.Sprintf("#!/bin/sh\n%s \"$@\" && stat -c %%a %s*.partial >\"$0.modes\"\n", qemuImg, d.Path))
	testenv.Check(t, os.Chmod(bin+"/qemu-img", 0o755))
	for _, left := range []string{"", ".partial"} {
		testenv.Check(t, os.WriteFile(d.Path+left, nil, 0o644))
	}
	inShell(t, "PATH="+bin+":$PATH", "install", v1, "--size", "2G", "--disk", d.Path).Want(t, 0)
	if wantMode(t, d.Path, 0o600); read(t, bin+"/qemu-img.modes") != "600\n600\n" {
		t.Errorf("the unfinished files had the modes %q", read(t, bin+"/qemu-img.modes"))
	}
}

func TestAnArchiveIsNoWiderThanTheUmaskOrTheFileThatItReplaces(t *testing.T) {
	t.Parallel()
	v1, v2, dir := release(t, "1"), release(t, "2"), t.TempDir()
	for umask, want := range map[string]fs.FileMode{"077": 0o600, "027": 0o640, "000": 0o644} {
		archive := filepath.Join(dir, umask)
		inShell(t, "umask "+umask, "export", v1, archive).Want(t, 0)
		inShell(t, "umask "+umask, "delta", v1, v2, "--output", archive+".delta").Want(t, 0)
		wantMode(t, archive, want)
		wantMode(t, archive+".delta", want)
	}
	inShell(t, "umask 022", "export", v2, dir+"/077").Want(t, 0)
	wantMode(t, dir+"/077", 0o600)
}

func TestTheKernelAndTheInitramfsAreAsPrivateAsInTheImage(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		closed := append([]file{{Path: "boot", Dir: true, Mode: 0o700}}, testimage.DebianKernel(runtime.GOARCH, testimage.KernelVersion)...)
		d := rig.Install(t, release(t, "1"), layout)
		d.Advance(release(t, "2", closed...))
		for id, want := range map[int]int{1: 0, 2: 1} {
			d.Root(id, func(root string) {
				for _, name := range []string{"boot/initrd.img-" + testimage.KernelVersion, ".osupgrade/initrd", ".osupgrade/vmlinuz"} {
					asNobody(t, root, "cksum", name).Want(t, want)
				}
				asNobody(t, root, "cat", ".osupgrade/deployment.json", ".osupgrade/config.json").Want(t, 0)
				wantMode(t, root+"/boot/initrd.img-"+testimage.KernelVersion, 0o644)
			})
		}
		d.Run("verify").Want(t, 0)
		d.WantState("*2:good 1:good")

		secret := file{Path: "boot/initrd.img-" + testimage.KernelVersion, Data: testimage.Initramfs(testimage.KernelVersion), Mode: 0o640}
		d.Advance(release(t, "3", secret))
		d.Root(3, func(root string) { wantMode(t, root+"/.osupgrade/initrd", 0o600) })
	})
}

func TestWhatProgramsPrintedBecomesRootsAloneOnAnExistingNode(t *testing.T) {
	t.Parallel()
	released, today := installReleased(t, testenv.FirstRelease, release(t, "1"), api.AB)
	today.Mount(partition.Boot, func(dir string) {
		r, err := record.Load[state.Records](dir + "/records/state.json")
		testenv.Check(t, err)
		r.History = append(r.History,
			state.Event{Event: "failed", Deployment: 7, Check: "app", Output: "secret-of-a-check", Units: []state.Unit{{Name: "app.service", Log: []string{"secret-of-a-unit"}}}},
			state.Event{Event: "failed", Deployment: 8, Message: "its output is in /run/osupgrade/stages.log, and ends: secret-of-a-stage"})
		testenv.Check(t, record.Save(dir+"/records/state.json", r))
	})
	today.Write(partition.Boot, "records/agent.json", `{"format": 1, "turn": {"setback": {"why": "secret-of-a-hook"}}}`)
	today.Advance(release(t, "2"))
	wantPrivate := func() {
		t.Helper()
		today.Mount(partition.Boot, func(dir string) {
			if seen := asNobody(t, dir, "grep", "-r", "-e", "secret-of", "-e", "app.service", ".").Stdout; strings.Contains(seen, "secret-of") || !strings.Contains(seen, "app.service") {
				t.Errorf("any user can read:\n%s", seen)
			}
		})
		today.Run("history").Want(t, 0, "secret-of-a-check", "secret-of-a-unit", "secret-of-a-stage")
	}
	wantPrivate()
	released.Want(0, "rollback")
	wantPrivate()
}
