package network

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const networkdProgram = "/lib/systemd/systemd-networkd"

// isolate gives the test's thread a network, a /sys, a /run and settings for networkd of its own. The thread
// ends with the test. A read-only /sys tells networkd not to wait for udev.
func isolate(t *testing.T) {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.Need(t, "ip", "unshare", networkdProgram)
	runtime.LockOSThread()
	testenv.Check(t, unix.Unshare(unix.CLONE_NEWNET|unix.CLONE_NEWNS))
	testenv.Check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	testenv.Check(t, unix.Mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, ""))
	for _, dir := range []string{"/run", "/etc/systemd"} {
		testenv.Check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
}

func shell(t *testing.T, script string) string {
	t.Helper()
	return strings.TrimSpace(testenv.Run(t, "sh", "-ec", script))
}

// isTestCard takes the links that are named like cards for cards.
func isTestCard(l netlink.Link) bool { return strings.HasPrefix(l.Attrs().Name, "eth") }

func readHere(t *testing.T) Network {
	t.Helper()
	n, err := read(os.DirFS("/"), isTestCard)
	testenv.Check(t, err)
	return n
}

// start runs a program until stop is called, or the test ends.
func start(t *testing.T, command ...string) (stop func()) {
	t.Helper()
	var log strings.Builder
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = &log, &log, append(os.Environ(), "SYSTEMD_LOG_TARGET=console")
	testenv.Check(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill() // it may have been stopped before
		_ = cmd.Wait()
	}
	t.Cleanup(func() {
		if stop(); t.Failed() {
			t.Logf("%s:\n%s", command[0], &log)
		}
	})
	return stop
}

// startNetworkd runs it with only these files below /etc.
func startNetworkd(t *testing.T, files map[string]string) (stop func()) {
	t.Helper()
	shell(t, "rm -rf /etc/systemd/network /run/systemd; mkdir -p /etc/systemd/network /run/systemd")
	for name, content := range files {
		if filepath.Dir(name) == "systemd/network" {
			testenv.Check(t, os.WriteFile("/etc/"+name, []byte(content), 0o644))
		}
	}
	return start(t, networkdProgram)
}

// addLeasingCard plugs a card into a real DHCP server, at SUBNET.1, which chooses an address by the client id.
// Its DNS and NTP servers lie behind it.
func addLeasingCard(t *testing.T, name, mac, subnet, dns string) {
	t.Helper()
	start(t, "unshare", "--net", "--mount", "sh", "-ec", `
		ip link add lan type veth peer name $1 address $2 netns $5
		mount -t sysfs -o ro sysfs /sys; mount -t tmpfs -o mode=755 tmpfs /run; mount -t tmpfs -o mode=755 tmpfs /etc/systemd
		mkdir /run/systemd /etc/systemd/network
		printf '[Match]\nName=lan\n[Network]\nAddress=%s.1/24\nDHCPServer=yes\n[DHCPServer]\nDNS=%s\nNTP=%s\nPersistLeases=no\n' $3 $4 ${4}3 >/etc/systemd/network/lan.network
		exec `+networkdProgram, "-", name, mac, subnet, dns, fmt.Sprintf("/proc/%d/task/%d/ns/net", os.Getpid(), unix.Gettid()))
	waitFor(t, "the card "+name, func() bool { _, err := netlink.LinkByName(name); return err == nil })
}

func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s, and got:\n%s", what, shell(t, "ip -brief address; ip route"))
		}
	}
}

// setupFor gives the files for an image with these units and programs, on a machine whose settings it cannot read.
func setupFor(t *testing.T, n Network, image ...string) map[string]string {
	t.Helper()
	s, err := n.SetupFor(system(), judge.FilesOf(system(image...)))
	testenv.Check(t, err)
	return s.Files
}

func wantLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("%q is not in:\n%s", line, text)
		}
	}
}
