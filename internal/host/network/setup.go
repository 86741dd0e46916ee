package network

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/judge"
)

// manager is a program that sets a network up. Paths are relative to the root.
type manager struct {
	name, unit string
	// settings are patterns for the files that describe a network, and carried is all that goes with them.
	settings, carried []string
}

var (
	networkd = manager{"systemd-networkd", "systemd-networkd.service", []string{"etc/systemd/network/*.network"},
		[]string{"etc/systemd/network", "etc/systemd/networkd.conf", "etc/systemd/networkd.conf.d"}}
	ifupdown = manager{"ifupdown", "networking.service", []string{"etc/network/interfaces"}, []string{
		"etc/network/interfaces", "etc/network/interfaces.d", "etc/default/networking", "etc/dhcp/dhclient.conf", "etc/dhcpcd.conf", "var/lib/dhcp", "var/lib/dhcpcd",
	}}
	// networkd.conf may hold the DUID, and netplan has no word for that.
	netplan        = manager{"netplan", "", []string{"etc/netplan/*.yaml"}, slices.Concat([]string{"etc/netplan"}, networkd.carried)}
	networkManager = manager{"NetworkManager", "NetworkManager.service", []string{"etc/NetworkManager/system-connections/*"},
		[]string{"etc/NetworkManager/system-connections", "etc/NetworkManager/NetworkManager.conf", "etc/NetworkManager/conf.d", "var/lib/NetworkManager"}}
	wicked = manager{"wicked", "wicked.service", []string{"etc/sysconfig/network/ifcfg-*"}, []string{"etc/sysconfig/network", "etc/wicked/*local.xml", "var/lib/wicked"}}

	managers = []manager{networkd, ifupdown, netplan, networkManager, wicked}
)

func (m manager) runsIn(system judge.Files) bool {
	if m.unit == "" {
		return system.HasProgram(m.name)
	}
	return system.Enables(m.unit)
}

// Setup is how an image gets the network.
type Setup struct {
	// How says it in a sentence.
	How string
	// Carried lists the old system's paths to copy, and Files has more to write below /etc.
	Carried []string
	Files   map[string]string
	// Enable is a unit of the image to turn on, or "".
	Enable string
}

// SetupFor carries the old system's settings if the image runs the very same programs, and else
// describes what runs.
func (n Network) SetupFor(oldRoot fs.FS, image judge.Files) (Setup, error) {
	s := Setup{Files: map[string]string{}}
	n.write(s.Files, image)
	n.pinNames(s.Files)
	n.leaveTwinsAlone(s.Files, image)
	if judge.FilesOf(oldRoot).Enables(resolved) && image.Enables(resolved) {
		s.Carried = []string{"etc/systemd/resolved.conf", "etc/systemd/resolved.conf.d"}
	}
	if names, carried := n.carriable(oldRoot, image); names != nil {
		s.How, s.Carried = "the settings for "+strings.Join(names, " and ")+" are carried", append(s.Carried, carried...)
		return s, nil
	}
	switch {
	case len(n.addresses()) == 0 && len(n.Others) > 0:
		return s, errors.New("this machine's addresses are only on " + strings.Join(n.Others, ", ") +
			", which osupgrade cannot describe: have the image run the same network manager as this machine")
	case networkManager.runsIn(image):
		s.How = "what runs now is written for NetworkManager" + n.describeLeases()
		n.writeKeyfiles(s.Files)
		return s, n.checkWritable(networkManager, inKeyfile)
	case image.Unit(networkd.unit) != "":
		s.How = "what runs now is written for systemd-networkd" + n.describeLeases()
		if n.writeNetworkd(s.Files); !networkd.runsIn(image) {
			s.Enable = networkd.unit
		}
		return s, errors.Join(n.checkWritable(networkd, inNetworkd), n.checkClientIDsForNetworkd())
	default:
		return s, errors.New("the image cannot read this machine's network settings, and has neither NetworkManager enabled nor systemd-networkd: install one of them")
	}
}

// sameManager is the way out when a setting cannot be written anew.
const sameManager = "set this machine's network up with the network manager that the image runs, so that its settings are carried"

// checkWritable names every option that the manager's settings would lose.
func (n Network) checkWritable(m manager, in dialect) (err error) {
	for _, l := range n.used() {
		if lost := slices.Concat(l.Options.unspellable(optionsOf[l.Kind], in), l.PortOptions.unspellable(l.portTable(), in)); len(lost) > 0 {
			err = errors.Join(err, fmt.Errorf("%s has %s, which osupgrade cannot write for %s: %s", l.Name, strings.Join(lost, ", "), m.name, sameManager))
		}
	}
	return err
}

func (n Network) checkClientIDsForNetworkd() (err error) {
	for _, l := range n.used() {
		if _, ok := networkdDUID(l.Lease.ClientID); !ok && !l.sendsMAC() {
			err = errors.Join(err, fmt.Errorf("%s leases its address with the DHCP client id %s, which systemd-networkd cannot send: use an image that enables NetworkManager",
				l.Name, colonHex(l.Lease.ClientID)))
		}
	}
	return err
}

// describeLeases says how each link will be known to its DHCP server.
func (n Network) describeLeases() (text string) {
	for _, l := range n.used() {
		switch {
		case !l.DHCP:
		case !l.Lease.Known:
			text += "; the DHCP client id of " + l.Name + " was not found, so it sends its MAC address and may get another address"
		case l.sendsMAC():
			text += "; the DHCP server knows " + l.Name + " by its MAC address, as before"
		default:
			text += "; " + l.Name + " keeps the DHCP client id " + colonHex(l.Lease.ClientID)
		}
	}
	return text
}

// carriable names the managers whose settings the image can read, or gives nil.
func (n Network) carriable(oldRoot fs.FS, image judge.Files) (names, carried []string) {
	old := judge.FilesOf(oldRoot)
	for _, m := range managers {
		if m.runsIn(old) != m.runsIn(image) {
			return nil, nil
		}
		if m.runsIn(old) && slices.ContainsFunc(m.settings, func(pattern string) bool {
			found, _ := fs.Glob(oldRoot, pattern)
			return len(found) > 0
		}) {
			names, carried = append(names, m.name), append(carried, m.carried...)
		}
	}
	// ifupdown leaves leases and all but plain cards to other packages. Each DHCP client makes an id of its own.
	otherClient := slices.ContainsFunc([]string{"dhclient", "dhcpcd", "udhcpc"}, func(client string) bool { return old.HasProgram(client) != image.HasProgram(client) })
	if slices.Contains(names, ifupdown.name) && slices.ContainsFunc(n.used(), func(l *Link) bool { return l.Kind != card || l.DHCP && otherClient }) {
		return nil, nil
	}
	// A newer NetworkManager does not read the connections that Red Hat's older releases keep here.
	if slices.Contains(names, networkManager.name) && slices.ContainsFunc(old.List("etc/sysconfig/network-scripts"), func(name string) bool {
		return strings.HasPrefix(name, "ifcfg-") && name != "ifcfg-lo"
	}) {
		return nil, nil
	}
	return names, carried
}

// pinNames keeps each card's name, which another version of udev may choose otherwise.
func (n Network) pinNames(files map[string]string) {
	for _, l := range n.used() {
		if l.Kind == card {
			files[networkdFile(l, "link")] = l.matchCard().section("Link").set("Name", l.Name).String()
		}
	}
}
