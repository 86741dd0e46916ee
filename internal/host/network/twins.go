package network

import (
	"cmp"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/judge"
)

// Azure's accelerated networking gives a card a twin with the same MAC address: a virtual function, which the kernel
// makes a port of the card. It comes and goes, and its driver depends on the host. virtio's failover works alike.
// Only the card may be named and configured, and it works without the twin.

// hyperV is the driver of Azure's cards.
const hyperV = "hv_netvsc"

// dropTwins removes each card that is the port of another card, and notes the driver of the other.
func dropTwins(links map[int]*Link, driverOf func(name string) string) {
	maps.DeleteFunc(links, func(_ int, l *Link) bool {
		if l.Master != nil && l.Master.Kind == card {
			l.Master.Driver = driverOf(l.Master.Name)
			return true
		}
		// Azure takes the twin away while it services the host.
		if l.Kind == card && driverOf(l.Name) == hyperV {
			l.Driver = hyperV
		}
		return false
	})
}

// driverOf gives the name by which udev and networkd know a link's driver, or "".
func driverOf(name string) string {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(socket)
	info, err := unix.IoctlGetEthtoolDrvinfo(socket, name)
	if err != nil {
		return ""
	}
	return unix.ByteSliceToString(info.Driver[:])
}

// excludeTwinInKeyfile continues the section [connection].
func (l *Link) excludeTwinInKeyfile(f *ini) {
	if l.Driver == hyperV {
		f.section("match").set("driver", hyperV)
	} else if l.Driver != "" {
		// To NetworkManager both have the driver virtio_net.
		f.set("interface-name", l.Name)
	}
}

// leaveTwinsAlone keeps the image's defaults, such as DHCP on every card, away from the twins.
func (n Network) leaveTwinsAlone(files map[string]string, image judge.Files) {
	for _, l := range n.used() {
		if l.Driver == "" {
			continue
		}
		mac, theCard := cmp.Or(l.MAC, l.CurrentMAC), "interface-name:"+l.Name
		if l.Driver == hyperV {
			theCard = "driver:" + hyperV
		}
		if image.Unit(networkd.unit) != "" {
			twin := Link{MAC: l.MAC, CurrentMAC: l.CurrentMAC, Driver: "!" + l.Driver}
			files[networkdFile(l, "twin.network")] = twin.matchCard().section("Link").set("Unmanaged", "true").String()
		}
		if image.Unit(networkManager.unit) != "" {
			files["NetworkManager/conf.d/osupgrade-"+l.Name+"-twin.conf"] = new(ini).section("device-osupgrade-"+l.Name).
				set("match-device", "mac:"+mac+",except:"+theCard+",except:type:vlan,except:type:bond,except:type:bridge").set("managed", "false").String()
		}
	}
}
