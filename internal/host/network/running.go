// Package network keeps an adopted machine on its network: it reads what runs, writes that
// in a form that an image can read, and checks that it has come back.
package network

import (
	"fmt"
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
	// Parent is the link below a VLAN. Master is the bond or bridge that it is a port of.
	Parent, Master *Link
	VLAN           int
	Bond           Bonding
	// DHCP is set if it has a lease for IPv4, and Adverts if routers configure its IPv6.
	DHCP, Adverts bool
	Addresses     []Address
	Routes        []Route
}

// Bonding has a bond's settings, in the kernel's words.
type Bonding struct {
	Mode, HashPolicy, LACPRate string
	MonitorMillis              int
}

// Address is one that others can reach.
type Address struct {
	netip.Prefix
	// Peer is set on a point-to-point link.
	Peer netip.Prefix
	// Automatic is set if any system would get it by itself.
	Automatic bool
}

// Route has no Gateway if its destination is on the link.
type Route struct {
	To                netip.Prefix
	Gateway           netip.Addr
	Metric            int
	OnLink, Automatic bool
}

func (r Route) String() string { return fmt.Sprintf("%s via %s", r.To, r.Gateway) }

// Read changes nothing.
func Read() (Network, error) {
	n := Network{Resolvers: readResolvers(os.DirFS("/"))}
	all, err := netlink.LinkList()
	if err != nil {
		return n, fmt.Errorf("list the network's links: %w", err)
	}
	links := hardwareLinks(all)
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
func hardwareLinks(all []netlink.Link) map[int]*Link {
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
			case kind == card && isWiredCard(a), kind == vlan && links[a.ParentIndex] != nil, (kind == bond || kind == bridge) && hasPort:
				links[a.Index] = newLink(found, links[a.ParentIndex])
			}
		}
	}
	for _, found := range all {
		if a := found.Attrs(); links[a.Index] != nil {
			links[a.Index].Master = links[a.MasterIndex]
		}
	}
	return links
}

func isWiredCard(a *netlink.LinkAttrs) bool {
	dir := sysfs.NetworkLinks.Join(a.Name)
	return a.EncapType == "ether" && dir.Has("device") && !dir.Has("wireless")
}

func newLink(found netlink.Link, parent *Link) *Link {
	a := found.Attrs()
	l := &Link{Name: a.Name, Kind: found.Type(), MAC: a.PermHWAddr.String(), CurrentMAC: a.HardwareAddr.String(), MTU: a.MTU}
	switch link := found.(type) {
	case *netlink.Vlan:
		l.Parent, l.VLAN = parent, link.VlanId
	case *netlink.Bond:
		l.Bond = Bonding{link.Mode.String(), link.XmitHashPolicy.String(), link.LacpRate.String(), max(link.Miimon, 0)}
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

// readRoutes leaves out those of the kernel itself, and of routing daemons.
func readRoutes(links map[int]*Link) error {
	list, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	for _, r := range list {
		if !slices.Contains([]netlink.RouteProtocol{unix.RTPROT_BOOT, unix.RTPROT_STATIC, unix.RTPROT_DHCP, unix.RTPROT_RA}, r.Protocol) || r.Type != unix.RTN_UNICAST {
			continue
		}
		for _, hop := range append(r.MultiPath, &netlink.NexthopInfo{LinkIndex: r.LinkIndex, Gw: r.Gw, Flags: r.Flags}) {
			l := links[hop.LinkIndex]
			if l == nil {
				continue
			}
			gateway, _ := netip.AddrFromSlice(hop.Gw)
			route := Route{To: prefixOf(r.Dst), Gateway: gateway.Unmap(), Metric: r.Priority, OnLink: hop.Flags&unix.RTNH_F_ONLINK != 0}
			// dhclient does not mark its routes.
			route.Automatic = r.Protocol == unix.RTPROT_DHCP || r.Protocol == unix.RTPROT_RA || l.DHCP && route.To.Addr().Is4() && route.To.Bits() == 0
			l.Routes, l.Adverts = append(l.Routes, route), l.Adverts || r.Protocol == unix.RTPROT_RA
		}
	}
	if err != nil {
		return fmt.Errorf("read the routes: %w", err)
	}
	return nil
}

func prefixOf(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	ip, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(ip.Unmap(), bits)
}

// used lists the links that have an address, or carry one that has.
func (n Network) used() []*Link {
	var carries func(l *Link) bool
	carries = func(l *Link) bool {
		return len(l.Addresses) > 0 || l.Master != nil && carries(l.Master) ||
			slices.ContainsFunc(n.Links, func(upper *Link) bool { return upper.Parent == l && carries(upper) })
	}
	return slices.DeleteFunc(slices.Clone(n.Links), func(l *Link) bool { return !carries(l) })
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
