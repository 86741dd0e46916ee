package container

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// patience is how long a node may take for anything, on a host that is very busy.
const patience = 4 * time.Minute

// Options says how to install a node.
type Options struct {
	Layout      api.Layout // "ab" by default
	Size        string     // 2G by default
	DiskName    string     // disk.img by default
	Etc         []File     // seeded into /etc, with paths relative to it
	InstallArgs []string
}

// Node is an installed disk, and the container that runs it.
type Node struct {
	// Disk is for the time while the node is off.
	Disk *rig.Disk
	// OtherDisks are attached too, from the next boot on.
	OtherDisks []string
	// Hangs has systemd start no unit, from the next boot on.
	Hangs bool
	// SELinux has the kernel show SELinux, with no policy loaded, from the next boot on.
	SELinux bool

	tb      testing.TB
	lab     *Lab
	console *os.File
	on      *power // nil while the node is off
}

// power is one boot, as the host sees it.
type power struct {
	pid1  *exec.Cmd
	loops []loop
	// writtenBefore has the sectorsWritten of each loop at power-on.
	writtenBefore []int
	requests      io.Writer
	replies       *os.File
	decoder       *json.Decoder
}

// Install puts a release on a new disk. The node is off.
func (l *Lab) Install(r Release, o Options) *Node {
	l.tb.Helper()
	dir, err := os.MkdirTemp(l.dir, "node-")
	testenv.Check(l.tb, err)
	n := &Node{Disk: rig.NewDisk(l.tb), tb: l.tb, lab: l}
	n.Disk.Path = filepath.Join(dir, cmp.Or(o.DiskName, "disk.img"))
	n.console, err = os.Create(filepath.Join(dir, "console"))
	testenv.Check(l.tb, err)
	l.tb.Cleanup(func() {
		if n.PowerCut(); l.tb.Failed() {
			l.tb.Logf("the console:\n%s", n.Console())
		}
		testenv.Check(l.tb, n.console.Close())
	})
	args := []string{"install", r.Name, "--size", cmp.Or(o.Size, "2G"), "--layout", string(cmp.Or(o.Layout, "ab")), "--etc", l.seed(o.Etc)}
	n.Disk.Want(0, slices.Concat(args, o.InstallArgs)...)
	return n
}

func (l *Lab) seed(files []File) string {
	l.tb.Helper()
	dir := l.tb.TempDir()
	for _, f := range files {
		path := filepath.Join(dir, f.Path)
		testenv.Check(l.tb, os.MkdirAll(filepath.Dir(path), 0o755))
		if f.Link != "" {
			testenv.Check(l.tb, os.Symlink(f.Link, path))
		} else {
			testenv.Check(l.tb, os.WriteFile(path, []byte(f.Data), os.FileMode(cmp.Or(f.Mode, 0o644))))
		}
	}
	return dir
}

// CopyDisk copies the disk of a node that is off, and returns the copy's path.
func (n *Node) CopyDisk() string {
	n.tb.Helper()
	path := n.Disk.Path + ".copy"
	testenv.Run(n.tb, "cp", "--sparse=always", n.Disk.Path, path)
	return path
}

// Console is all that init and the units have printed, in every boot.
func (n *Node) Console() string {
	text, err := os.ReadFile(n.console.Name())
	testenv.Check(n.tb, err)
	return string(text)
}

// Boot restarts the node, or starts it, and follows GRUB through these deployments. Each but the
// last must reboot by itself. It returns once the last is ready for its services.
func (n *Node) Boot(ids ...int) {
	n.tb.Helper()
	n.PowerCut()
	for i, id := range ids {
		if n.PowerOn(id); i < len(ids)-1 {
			n.WantReboot()
		}
	}
	n.ask(request{Do: awaitBasicTarget})
}

// PowerOn starts the node, and checks that GRUB starts this deployment. It waits for no more.
func (n *Node) PowerOn(id int) {
	n.tb.Helper()
	p, m := &power{}, machine{Images: string(n.lab.images), Scratch: n.tb.TempDir(), Hangs: n.Hangs, SELinux: n.SELinux}
	n.on = p
	for i, path := range append([]string{n.Disk.Path}, n.OtherDisks...) {
		l, err := attach(path)
		testenv.Check(n.tb, err)
		p.loops = append(p.loops, l)
		devices, err := l.devices(fmt.Sprintf("vd%c", 'a'+i))
		testenv.Check(n.tb, err)
		written, err := l.sectorsWritten()
		testenv.Check(n.tb, err)
		m.Devices, p.writtenBefore = append(m.Devices, devices...), append(p.writtenBefore, written)
	}
	testenv.Check(n.tb, p.start(m, n.console))
	var started int
	if err := p.receive(&started); err != nil || started != id {
		n.tb.Fatalf("GRUB started deployment %d, want %d: %v", started, id, err)
	}
}

// start runs this test program again, as the PID 1 of new namespaces: see Main.
func (p *power) start(m machine, console *os.File) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if m.HostNamespaces, err = namespaces(); err != nil {
		return err
	}
	cmd := exec.Command("setpriv", "--bounding-set", "-sys_boot,-sys_module,-sys_time,-sys_rawio", self, pid1Argument)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWNET,
	}
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "OSUPGRADE_NO_ADOPT=1"}
	replies, toHost, err := os.Pipe()
	if err != nil {
		return err
	}
	defer toHost.Close()
	p.replies, p.decoder, cmd.Stdout, cmd.Stderr = replies, json.NewDecoder(replies), toHost, console
	if p.requests, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.pid1 = cmd
	return json.NewEncoder(p.requests).Encode(m)
}

func (p *power) receive(reply any) error {
	if err := p.replies.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	return p.decoder.Decode(reply)
}

func (n *Node) ask(r request) (reply rig.Output) {
	n.tb.Helper()
	if n.on == nil {
		n.tb.Fatal("the node is off")
	}
	if err := errors.Join(json.NewEncoder(n.on.requests).Encode(r), n.on.receive(&reply)); err != nil {
		n.tb.Fatalf("the node has gone down, or does not answer %+v: %v", r, err)
	}
	return reply
}

// WantReboot waits until the node goes down by itself, to reboot. It stays off.
func (n *Node) WantReboot() {
	n.tb.Helper()
	var unexpected rig.Output
	if err := n.on.receive(&unexpected); !errors.Is(err, io.EOF) {
		n.tb.Fatalf("the node has not rebooted: %v", err)
	}
	pid1 := n.on.pid1
	_ = pid1.Wait() // the exit code says it all
	if n.PowerCut(); pid1.ProcessState.ExitCode() != exitReboot {
		n.tb.Fatalf("PID 1 has not rebooted, but ended with %v", pid1.ProcessState)
	}
}

// PowerCut kills all that runs on the node, if it is on.
func (n *Node) PowerCut() {
	n.tb.Helper()
	p := n.on
	if n.on = nil; p == nil {
		return
	}
	if p.pid1 != nil {
		// It may have ended already.
		_, _, _ = p.pid1.Process.Kill(), p.pid1.Wait(), p.replies.Close()
	}
	for _, l := range p.loops {
		testenv.Check(n.tb, l.Close())
	}
	n.Disk.WantDetached()
}

// SectorsWritten counts them for each disk, since the power came on.
func (n *Node) SectorsWritten() (sectors []int) {
	n.tb.Helper()
	n.ask(request{Do: flushDisks})
	for i, l := range n.on.loops {
		written, err := l.sectorsWritten()
		testenv.Check(n.tb, err)
		sectors = append(sectors, written-n.on.writtenBefore[i])
	}
	return sectors
}

// PassDeadline tells the guard that its deadline is long past.
func (n *Node) PassDeadline() {
	n.tb.Helper()
	testenv.Check(n.tb, json.NewEncoder(n.on.requests).Encode(request{Do: passDeadline}))
}

// Send starts a shell script, and does not wait for it. Its output goes to the console.
func (n *Node) Send(script string) {
	n.tb.Helper()
	testenv.Check(n.tb, json.NewEncoder(n.on.requests).Encode(request{Do: startScript, Script: script}))
}

// Try runs a shell script on the node.
func (n *Node) Try(script string) rig.Output {
	n.tb.Helper()
	return n.ask(request{Do: runScript, Script: script})
}

// Run runs a script that must succeed, and whose output must have each phrase. It returns the standard output, trimmed.
func (n *Node) Run(script string, phrases ...string) string {
	n.tb.Helper()
	return strings.TrimSpace(n.WantExit(0, script, phrases...).Stdout)
}

// WantExit is Run for any exit code.
func (n *Node) WantExit(code int, script string, phrases ...string) rig.Output {
	n.tb.Helper()
	return n.Try(script).Want(n.tb, code, phrases...)
}

// WantOutput checks all that a script prints.
func (n *Node) WantOutput(script, want string) {
	n.tb.Helper()
	if got := n.Run(script); got != want {
		n.tb.Fatalf("%s\nprints %q, want %q", script, got, want)
	}
}

// Eventually runs a script until it succeeds.
func (n *Node) Eventually(script string) {
	n.tb.Helper()
	for start := time.Now(); n.Try(script).Code != 0; time.Sleep(250 * time.Millisecond) {
		if time.Since(start) > patience {
			n.tb.Fatalf("this never succeeded: %s", script)
		}
	}
}

// AwaitUnits waits until the units that init has written are done, such as the one that confirms a trial.
func (n *Node) AwaitUnits() {
	n.tb.Helper()
	n.ask(request{Do: awaitUnits})
}

// Status asks the node, or reads its disk if it is off.
func (n *Node) Status() api.Status {
	n.tb.Helper()
	if n.on == nil {
		return n.Disk.Status()
	}
	return rig.Decode[api.Status](n.tb, n.WantExit(0, "osupgrade status --json"))
}

// Upgrade stages and arms a release, on the node itself if that is on. It returns the new deployment.
func (n *Node) Upgrade(r Release) int {
	n.tb.Helper()
	if n.on == nil {
		n.Disk.Want(0, "upgrade", r.Name)
	} else {
		n.Run("osupgrade upgrade " + r.Name)
	}
	s := n.Status()
	if d := s.Find(s.Next); d.State != api.StateTrial || d.Digest != r.Digest {
		n.tb.Fatalf("%s is not armed: %+v", r.Name, s)
	}
	return s.Next
}

// WantVersion waits until the running system is confirmed, and checks that it is
// this release, by its own os-release too, and the next to boot.
func (n *Node) WantVersion(r Release) {
	n.tb.Helper()
	n.WantOutput(". /etc/os-release; echo $IMAGE_VERSION", r.Version)
	n.AwaitUnits()
	s := n.Status()
	if d := s.Find(*s.Booted); d.State != api.StateGood || d.Digest != r.Digest || s.Next != d.ID {
		n.tb.Fatalf("%s should be booted, good and next: %+v", r.Name, s)
	}
}

// WantFailed checks that a deployment has failed for this reason.
func (n *Node) WantFailed(id int, reason string) {
	n.tb.Helper()
	if d := n.Status().Find(id); d == nil || d.State != api.StateFailed || string(d.Reason) != reason {
		n.tb.Fatalf("deployment %d should have failed with %s: %+v", id, reason, d)
	}
}
