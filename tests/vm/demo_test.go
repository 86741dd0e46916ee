package vm_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

var narrate = flag.Bool("narrate", false, "tell TestDemo's story on standard output")

// TestDemo is "make demo", and the main story of "make test".
func TestDemo(t *testing.T) {
	say("Publishing a stock Debian, with no osupgrade inside, in a registry on loopback.")
	lab := vm.NewLab(t, debian.Small)
	v1, v2 := lab.Release("1.0.0"), lab.Release("1.1.0")
	broken := lab.Release("1.2.0", brokenInit)
	iso := lab.Publish("os/node-iso:1.2.0", testimage.ISOCarrier(32<<20))

	say("Installing %s on a disk image, and booting it under QEMU.\nThe CPU is emulated, so each boot takes 20 to 40 seconds.", v1.Name)
	n := lab.Install(v1, vm.Options{})
	n.Boot()
	n.WantVersion(v1)
	show(n, 0, "osupgrade status")

	say("Upgrading from inside the node. Only the layer that changed is fetched.")
	show(n, 0, "osupgrade upgrade "+v2.Name)
	say("An edit to /etc, even this late, comes along.")
	show(n, 0, "echo hello > /etc/motd")
	say("Rebooting. The new system is on trial until its health checks pass.")
	n.Reboot()
	n.WantVersion(v2)
	show(n, 0, "osupgrade status")
	wantIn(t, show(n, 0, "cat /etc/motd"), "hello")

	say("Someone names the installer's image by mistake. It is refused before\nanything is written, so the node can still go back to %s.", v1.Version)
	wantIn(t, show(n, 3, "osupgrade upgrade "+iso), "installer.iso")
	if s := n.Status(); s.Deployment(1).State != "good" || s.Next != 2 {
		t.Fatalf("the refusal changed the node: %+v", s)
	}

	say("Release %s looks sound, but its init crashes and the kernel panics.\nFrom here on, nobody touches the console.", broken.Version)
	show(n, 0, "osupgrade upgrade "+broken.Name)
	n.Console.Skip()
	n.Send("osupgrade reboot --now")
	for range 2 {
		n.WantBoots(3)
		quote("osupgrade: booting deployment 3")
		quote(n.Console.Expect(`Kernel panic[^!]*!`)[0])
	}
	n.WantBoots(2)
	quote("osupgrade: booting deployment 2")
	n.WaitUp()

	say("After two tries GRUB went back to %s by itself.", v2.Version)
	n.WantVersion(v2)
	n.WantFailed(3, "no-boot")
	show(n, 0, "osupgrade status")
	say("The broken image gets no second trial.")
	show(n, 5, "osupgrade upgrade "+broken.Name)
	show(n, 0, "osupgrade history")
}

func say(format string, args ...any) {
	if *narrate {
		fmt.Printf("\n== %s\n", strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n   "))
	}
}

func quote(console string) {
	if *narrate {
		fmt.Println("console|", console)
	}
}

// show runs a command in the guest, as if typed there.
func show(n *vm.Node, code int, command string) string {
	if *narrate {
		fmt.Println("\nnode#", command)
	}
	out := n.WantExit(code, "exec 2>&1; "+command).Stdout
	if *narrate {
		fmt.Print(out)
		if code != 0 {
			fmt.Printf("(exit %d)\n", code)
		}
	}
	return out
}
