package vm

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// KernelArgs are what every node is installed with. All but the console make
// emulation faster or steadier; without address randomisation, QEMU translates
// each library once and not once per process.
var KernelArgs = []string{
	"console=ttyS0,115200", "loglevel=3", "systemd.show_status=error", "norandmaps", "nokaslr", "mitigations=off",
	"init_on_alloc=0", "cryptomgr.notests", "no_timer_check", "tsc=reliable", "audit=0", "apparmor=0", "net.ifnames=0", "fsck.mode=skip",
}

// Options says how to install a node.
type Options struct {
	Layout      string      // "ab" by default
	DiskName    string      // disk.img by default
	Size        string      // 4G by default
	Etc         []File      // seeded into /etc, with paths relative to it
	InstallArgs []string    // more for osupgrade install
	WithoutArgs []string    // of KernelArgs
	OwnHostKeys bool        // leave SSH host keys to the node, which takes it many seconds
	Machine     qemu.Config // the disk and the registry are added to it
}

// Node is an installed disk, and the machine that runs it.
type Node struct {
	Disk          string
	Config        qemu.Config // for the next PowerOn
	*qemu.Machine             // nil while the node is off

	lab      *Lab
	tb       testing.TB
	commands int
	born     time.Time
}

const registryPort = 5000

// Install puts a release on a new disk. The node is off.
func (l *Lab) Install(r Release, o Options) *Node {
	l.tb.Helper()
	n := l.Adopt(l.tb, filepath.Join(l.tb.TempDir(), cmp.Or(o.DiskName, "disk.img")), o.Machine)
	args := []string{"install", r.Name, "--size", cmp.Or(o.Size, "4G"), "--layout", cmp.Or(o.Layout, "ab"), "--etc", l.seed(o)}
	for _, arg := range KernelArgs {
		if o.Machine.ARM64 {
			arg = strings.Replace(arg, "ttyS0", "ttyAMA0", 1)
		}
		if !slices.Contains(o.WithoutArgs, arg) {
			args = append(args, "--kernel-arg", arg)
		}
	}
	n.Offline(slices.Concat(args, o.InstallArgs)...)
	return n
}

// Adopt makes a node of a disk that came from one of the lab's, for the same or
// another test. The node is off.
func (l *Lab) Adopt(tb testing.TB, disk string, machine qemu.Config) *Node {
	n := &Node{Disk: disk, Config: machine, lab: l, tb: tb, born: time.Now()}
	n.Config.Disks = append([]string{disk}, machine.Disks...)
	n.Config.Forwards = map[int]string{registryPort: l.Registry.Host}
	maps.Copy(n.Config.Forwards, machine.Forwards)
	return n
}

func (l *Lab) seed(o Options) string {
	l.tb.Helper()
	dir := l.tb.TempDir()
	files := []File{{Path: "containers/registries.conf", Data: registriesConf(fmt.Sprintf("%s:%d", qemu.Host, registryPort))}}
	if !o.OwnHostKeys {
		files = append(files, l.hostKeys()...)
	}
	for _, f := range append(files, o.Etc...) {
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

// hostKeys borrows the keys that mmdebstrap left in the root.
func (l *Lab) hostKeys() []File {
	l.tb.Helper()
	var keys []File
	for _, kind := range []string{"rsa", "ecdsa", "ed25519"} {
		name := "ssh/ssh_host_" + kind + "_key"
		keys = append(keys, File{Path: name, Data: l.RootFile("etc/" + name).Data, Mode: 0o600})
	}
	return keys
}

// Offline runs an osupgrade command that must succeed on the disk of a node that
// is off. It is many times faster than the same command in the guest.
func (n *Node) Offline(args ...string) string {
	n.tb.Helper()
	r := n.TryOffline(args...)
	if r.Code != 0 {
		n.tb.Fatalf("osupgrade %q: %v", args, r)
	}
	return r.Stdout
}

// TryOffline is Offline for a command that may fail.
func (n *Node) TryOffline(args ...string) Result {
	n.tb.Helper()
	if n.Machine != nil {
		n.tb.Fatal("the node is on: its disk is not for the host to touch")
	}
	defer n.trace("host: osupgrade %s", args[0])
	return n.lab.Osupgrade(append(args, "--disk", n.Disk)...)
}

// PowerOn starts the machine, and does not wait for it.
func (n *Node) PowerOn() {
	n.tb.Helper()
	n.Machine = qemu.Start(n.tb, n.Config)
}

// PowerCut stops the machine with no shutdown.
func (n *Node) PowerCut() {
	n.PowerOff()
	n.Machine = nil
}

// Boot powers the node on, and waits until it is up.
func (n *Node) Boot() {
	n.tb.Helper()
	n.PowerOn()
	n.WaitUp()
}

// Reboot restarts the node cleanly, and waits until it is up.
func (n *Node) Reboot() {
	n.tb.Helper()
	n.Console.Skip()
	n.Send("systemctl reboot")
	n.WaitUp()
}

// WaitShell waits until the next boot takes commands.
func (n *Node) WaitShell() {
	n.tb.Helper()
	n.Aux.Expect(`\n@ready\n`)
	n.trace("the shell is ready")
}

// WaitUp waits until systemd has finished the next boot. After a trial that is
// going to fail, use WantBoots first.
func (n *Node) WaitUp() {
	n.tb.Helper()
	n.WaitShell()
	n.Try("systemctl is-system-running --wait")
}

// WantBoots follows the console, with no key pressed, until GRUB has started
// these deployments and no other. Then WaitUp waits for the last of them.
func (n *Node) WantBoots(ids ...int) {
	n.tb.Helper()
	for i, want := range ids {
		got, _ := strconv.Atoi(n.Console.Expect(qemu.BootingPattern)[1])
		n.trace("GRUB starts deployment %d", got)
		if got != want {
			n.tb.Fatalf("GRUB started %v, want %v", append(slices.Clone(ids[:i]), got), ids)
		}
	}
	n.Aux.Skip()
}

// trace shows where a story's time goes, under OSUPGRADE_TRACE=1: the time since the
// node was made, and the emulator's processor time since power-on.
func (n *Node) trace(format string, args ...any) {
	if os.Getenv("OSUPGRADE_TRACE") == "" {
		return
	}
	var cpu time.Duration
	if n.Machine != nil {
		cpu = n.CPUTime()
	}
	fmt.Fprintf(os.Stderr, "%6.1fs %6.1fs CPU  %.100s\n", time.Since(n.born).Seconds(), cpu.Seconds(), fmt.Sprintf(format, args...))
}
