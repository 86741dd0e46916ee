package network

import (
	"errors"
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
	networkd = manager{"systemd-networkd", "systemd-networkd.service", []string{"etc/systemd/network/*.network"}, []string{"etc/systemd/network", "etc/systemd/networkd.conf"}}
	ifupdown = manager{"ifupdown", "networking.service", []string{"etc/network/interfaces"},
		[]string{"etc/network/interfaces", "etc/network/interfaces.d", "etc/dhcp/dhclient.conf", "var/lib/dhcp", "var/lib/dhcpcd"}}
	netplan        = manager{"netplan", "", []string{"etc/netplan/*.yaml"}, []string{"etc/netplan"}}
	networkManager = manager{"NetworkManager", "NetworkManager.service", []string{"etc/NetworkManager/system-connections/*"},
		[]string{"etc/NetworkManager/system-connections", "etc/NetworkManager/conf.d", "var/lib/NetworkManager"}}
	wicked = manager{"wicked", "wicked.service", []string{"etc/sysconfig/network/ifcfg-*"}, []string{"etc/sysconfig/network", "var/lib/wicked"}}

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
	if names, carried := n.carriable(oldRoot, image); names != nil {
		s.How, s.Carried = "the settings for "+strings.Join(names, " and ")+" are carried", carried
		return s, nil
	}
	switch {
	case len(n.used()) == 0 && len(n.Others) > 0:
		return s, errors.New("this machine's addresses are only on " + strings.Join(n.Others, ", ") +
			", which osupgrade cannot describe: have the image run the same network manager as this machine")
	case networkManager.runsIn(image):
		s.How = "what runs now is written for NetworkManager"
		n.writeKeyfiles(s.Files)
	case image.Unit(networkd.unit) != "":
		s.How = "what runs now is written for systemd-networkd"
		if n.writeNetworkd(s.Files); !networkd.runsIn(image) {
			s.Enable = networkd.unit
		}
	default:
		return s, errors.New("the image cannot read this machine's network settings, and has neither NetworkManager enabled nor systemd-networkd: install one of them")
	}
	return s, nil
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
	// ifupdown leaves leases and all but plain cards to other packages.
	if slices.Contains(names, ifupdown.name) && slices.ContainsFunc(n.used(), func(l *Link) bool {
		return l.Kind != card || l.DHCP && !image.HasProgram("dhclient", "dhcpcd", "udhcpc")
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

// ini builds a file for systemd or NetworkManager.
type ini struct{ text strings.Builder }

func (f *ini) section(name string) *ini {
	f.text.WriteString("\n[" + name + "]\n")
	return f
}

// set leaves out an empty value.
func (f *ini) set(key, value string) *ini {
	if value != "" {
		f.text.WriteString(key + "=" + value + "\n")
	}
	return f
}

func (f *ini) String() string {
	return "# Written by osupgrade adopt, from what the old system ran. It is yours to change.\n" + f.text.String()
}
