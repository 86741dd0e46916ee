// Package rig runs the real osupgrade on image files, and gets inside them.
package rig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Output is how a command ended.
type Output struct {
	Code           int
	Stdout, Stderr string
}

func (o Output) String() string { return fmt.Sprintf("exit %d\n%s%s", o.Code, o.Stdout, o.Stderr) }

// Command is osupgrade, ready to start.
func Command(tb testing.TB, args ...string) *exec.Cmd {
	return exec.Command(testenv.Binary(tb), args...)
}

// Run runs osupgrade.
func Run(tb testing.TB, args ...string) Output {
	tb.Helper()
	return Capture(tb, Command(tb, args...))
}

// Capture runs a command to its end.
func Capture(tb testing.TB, cmd *exec.Cmd) Output {
	tb.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testenv.Check(tb, err)
	}
	return Output{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Want checks the exit code, and that the output has each phrase.
func (o Output) Want(tb testing.TB, code int, phrases ...string) Output {
	tb.Helper()
	flat := strings.Join(strings.Fields(o.Stdout+" "+o.Stderr), " ")
	if o.Code != code || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(flat, p) }) {
		tb.Fatalf("want exit %d and %q, got %v", code, phrases, o)
	}
	return o
}

// Decode reads the JSON that a command printed.
func Decode[T any](tb testing.TB, o Output) (value T) {
	tb.Helper()
	if err := json.Unmarshal([]byte(o.Stdout), &value); err != nil {
		tb.Fatalf("%v in %v", err, o)
	}
	return value
}

// Disk is an image file. When its test ends, nothing may still be attached to it.
type Disk struct {
	tb   testing.TB
	Path string

	binary string // today's, if empty
}

// NewDisk names a file that does not exist yet.
func NewDisk(tb testing.TB) *Disk {
	tb.Helper()
	testenv.NeedRoot(tb)
	testenv.Need(tb, "mke2fs", "mkfs.btrfs", "grub-mkimage", "losetup")
	d := &Disk{tb: tb, Path: filepath.Join(tb.TempDir(), "disk.img")}
	tb.Cleanup(d.WantDetached)
	return d
}

// Install makes a small node.
func Install(tb testing.TB, image string, layout api.Layout, args ...string) *Disk {
	tb.Helper()
	d := NewDisk(tb)
	d.Want(0, append([]string{"install", image, "--size", "2G", "--layout", string(layout)}, args...)...)
	return d
}

// Copy gives another test a disk of its own.
func (d *Disk) Copy(tb testing.TB) *Disk {
	tb.Helper()
	other := NewDisk(tb)
	testenv.Run(tb, "cp", "--sparse=always", d.Path, other.Path)
	return other
}

// WithBinary is the same disk, with its commands run by another build of osupgrade.
func (d *Disk) WithBinary(path string) *Disk {
	return &Disk{tb: d.tb, Path: d.Path, binary: path}
}

// Run runs a command with --disk.
func (d *Disk) Run(args ...string) Output {
	d.tb.Helper()
	binary := cmp.Or(d.binary, testenv.Binary(d.tb))
	return Capture(d.tb, exec.Command(binary, append(slices.Clone(args), "--disk", d.Path)...))
}

// Want runs a command with --json, and checks its exit code.
func (d *Disk) Want(code int, args ...string) api.Result {
	d.tb.Helper()
	return Decode[api.Result](d.tb, d.Run(append(slices.Clone(args), "--json")...).Want(d.tb, code))
}

// Expect is Want that also checks "outcome/reason".
func (d *Disk) Expect(code int, answer string, args ...string) api.Result {
	d.tb.Helper()
	r := d.Want(code, args...)
	if got := string(r.Outcome) + "/" + r.Reason; got != answer || r.Message == "" {
		d.tb.Fatalf("%v: want %s, got %s: %s", args, answer, got, r.Message)
	}
	return r
}

// Advance upgrades to an image and confirms it.
func (d *Disk) Advance(image string, args ...string) api.Result {
	d.tb.Helper()
	r := d.Expect(0, "armed/armed", append([]string{"upgrade", image}, args...)...)
	d.Expect(0, "confirmed/confirmed", "confirm")
	return r
}

// Status asks the disk.
func (d *Disk) Status() api.Status {
	d.tb.Helper()
	return Decode[api.Status](d.tb, d.Run("status", "--json").Want(d.tb, 0))
}

// Summary is the status as "*2:trial 1:good", with the star on what boots next.
func (d *Disk) Summary() string {
	d.tb.Helper()
	return Summary(d.Status())
}

// Summary is Disk.Summary for any status.
func Summary(status api.Status) string {
	var words []string
	for _, dep := range status.Deployments {
		word := fmt.Sprintf("%d:%s", dep.ID, dep.State)
		if dep.Reason != "" {
			word += ":" + string(dep.Reason)
		}
		if dep.ID == status.Next {
			word = "*" + word
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// WantState checks the Summary.
func (d *Disk) WantState(want string) {
	d.tb.Helper()
	if got := d.Summary(); got != want {
		d.tb.Fatalf("want %q, got %q\n%v", want, got, d.Run("status"))
	}
}

// WantDetached checks that no loop device, and so no mount, is left on the disk.
func (d *Disk) WantDetached() {
	d.tb.Helper()
	if _, err := os.Stat(d.Path); err != nil {
		return
	}
	// udev, where it runs, may hold a device for a moment.
	err := exec.Command("sh", "-c", `for i in $(seq 50); do [ -z "$(losetup -j "$1")" ] && exit; sleep .1; done; false`, "-", d.Path).Run()
	if err != nil {
		d.tb.Errorf("still attached: %s", testenv.Run(d.tb, "losetup", "-j", d.Path))
	}
}
