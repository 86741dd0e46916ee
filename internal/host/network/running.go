// Package network keeps an adopted machine on its network: it reads what runs, writes that
// in a form that an image can read, and checks that it has come back.
package network

import (
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// Network is the running one.
type Network struct {
	// Links are the network cards, and the bonds, bridges and VLANs on top of them.
	Links []*Link
	// Others names the links with addresses that some program has made, such as a tunnel.
	Others []string
	// HasRules is set if there are routing rules beyond the kernel's own.
	HasRules bool
	Resolvers
}

// The kinds of link, as the kernel names them.
const card, bond, bridge, vlan = "device", "bond", "bridge", "vlan"

// Link is one network interface.
type Link struct {
	Name, Kind string
	// MAC is a card's permanent address, and CurrentMAC the one in use.
	MAC, CurrentMAC string
	MTU             int
	// Module and Modalias are those of a card's driver.
	Module, Modalias string
	// Driver is set only for a card whose MAC address another card has too, and tells the two apart.
	Driver string
	// Parent is the link below a VLAN. Master is the bond or bridge that it is a port of.
	Parent, Master *Link
	VLAN           int
	// Options are those of a bond, a bridge or a VLAN, and PortOptions those that it has as a port.
	Options, PortOptions Options
	// DHCP is set if it has a lease for IPv4, and Adverts if routers configure its IPv6.
	DHCP, Adverts bool
	Lease         Lease
	Addresses     []Address
	Routes        []Route

	index int
}

// Address is one that others can reach.
type Address struct {
	netip.Prefix
	// Peer is set on a point-to-point link.
	Peer netip.Prefix
	// Automatic is set if any system would get it by itself.
	Automatic bool
}

// Read changes nothing.
func Read() (Network, error) { return read(os.DirFS("/"), isWiredCard) }

// read adds to the links what programs have noted in the files below root.
func read(root fs.FS, isCard func(netlink.Link) bool) (Network, error) {
	n, err := readLinks(isCard)
	if err != nil {
		return n, err
	}
	n.Resolvers = readResolvers(root)
	clients := readClients(root)
	for _, l := range n.Links {
		l.takeLease(clients)
	}
	n.markRoutes()
	for _, l := range n.Links {
		if err := l.readOptions(); err != nil {
			return n, fmt.Errorf("read the options of %s: %w", l.Name, err)
		}
	}
	return n, nil
}

// readLinks asks the kernel for the links, with their addresses and routes.
func readLinks(isCard func(netlink.Link) bool) (n Network, err error) {
	all, err := netlink.LinkList()
	if err != nil {
		return n, fmt.Errorf("list the network's links: %w", err)
	}
	links := hardwareLinks(all, isCard)
	for _, found := range all {
		l := links[found.Attrs().Index]
		if l == nil {
			l = &Link{Name: found.Attrs().Name}
		}
		if err := l.readAddresses(found); err != nil {
			return n, fmt.Errorf("read the addresses of %s: %w", l.Name, err)
		}
		if l.Kind == "" && len(l.Addresses) > 0 {
			n.Others = append(n.Others, l.Name)
		} else if l.Kind != "" && found.Attrs().Flags&net.FlagUp != 0 {
			n.Links = append(n.Links, l)
		}
	}
	rules, _ := netlink.RuleList(netlink.FAMILY_ALL) // a kernel may have none
	n.HasRules = slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Table < unix.RT_TABLE_DEFAULT || r.Table > unix.RT_TABLE_LOCAL })
	return n, readRoutes(links)
}

// hardwareLinks gives the cards and what is built on them, by index.
func hardwareLinks(all []netlink.Link, isCard func(netlink.Link) bool) map[int]*Link {
	links := map[int]*Link{}
	for before := -1; before != len(links); {
		before = len(links)
		for _, found := range all {
			a := found.Attrs()
			hasPort := slices.ContainsFunc(all, func(port netlink.Link) bool {
				return port.Attrs().MasterIndex == a.Index && links[port.Attrs().Index] != nil
			})
			switch kind := found.Type(); {
			case links[a.Index] != nil:
			case isCard(found):
				links[a.Index] = newLink(found, card, nil)
			case kind == vlan && links[a.ParentIndex] != nil, (kind == bond || kind == bridge) && hasPort:
				links[a.Index] = newLink(found, kind, links[a.ParentIndex])
			}
		}
	}
	for _, found := range all {
		if a := found.Attrs(); links[a.Index] != nil {
			links[a.Index].Master = links[a.MasterIndex]
		}
	}
	dropTwins(links, driverOf)
	return links
}

func isWiredCard(found netlink.Link) bool {
	dir := sysfs.NetworkLinks.Join(found.Attrs().Name)
	return found.Type() == card && found.Attrs().EncapType == "ether" && dir.Has("device") && !dir.Has("wireless")
}

func newLink(found netlink.Link, kind string, parent *Link) *Link {
	a := found.Attrs()
	l := &Link{Name: a.Name, Kind: kind, MAC: a.PermHWAddr.String(), CurrentMAC: a.HardwareAddr.String(), MTU: a.MTU, index: a.Index}
	switch link := found.(type) {
	case *netlink.Vlan:
		l.Parent, l.VLAN, l.Options = parent, link.VlanId, vlanOptions(link)
	case *netlink.Device:
		device := sysfs.NetworkLinks.Join(a.Name).Join("device")
		if module, ok := device.Module(); ok {
			l.Module, l.Modalias = module.Name(), device.Read("modalias")
		}
	}
	return l
}

func (l *Link) readAddresses(found netlink.Link) error {
	list, err := netlink.AddrList(found, netlink.FAMILY_ALL)
	for _, a := range list {
		address := Address{Prefix: prefixOf(a.IPNet), Peer: prefixOf(a.Peer)}
		ip, leased := address.Addr(), a.Flags&unix.IFA_F_PERMANENT == 0
		if !ip.IsGlobalUnicast() || ip.Is6() && a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED|unix.IFA_F_DADFAILED) != 0 {
			continue
		}
		// Any other address for IPv6 depends on a secret of the program that made it.
		fromMAC := ip.Is6() && ip.As16()[11] == 0xff && ip.As16()[12] == 0xfe
		address.Automatic = leased && (ip.Is4() || fromMAC)
		l.DHCP, l.Adverts = l.DHCP || leased && ip.Is4(), l.Adverts || leased && ip.Is6()
		l.Addresses = append(l.Addresses, address)
	}
	return err
}

func prefixOf(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	ip, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(ip.Unmap(), bits)
}

// used leaves out the cards that have no address and no link on top. A bridge counts
// without an address, since it may serve virtual machines.
func (n Network) used() []*Link {
	return slices.DeleteFunc(slices.Clone(n.Links), func(l *Link) bool {
		return l.Kind == card && len(l.Addresses) == 0 && l.Master == nil &&
			!slices.ContainsFunc(n.Links, func(upper *Link) bool { return upper.Parent == l })
	})
}

// Driver is a kernel module that a link needs.
type Driver struct{ Link, Module, Modalias string }

// Drivers lists those of the links in use.
func (n Network) Drivers() (drivers []Driver) {
	for _, l := range n.used() {
		module := map[string]string{card: l.Module, bond: "bonding", bridge: "bridge", vlan: "8021q"}[l.Kind]
		if module != "" {
			drivers = append(drivers, Driver{l.Name, module, l.Modalias})
		}
	}
	return drivers
}
