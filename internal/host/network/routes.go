package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Route has no Gateway if its destination is on the link.
type Route struct {
	To      netip.Prefix
	Gateway netip.Addr
	Metric  int
	// Automatic is set if the route need not be written down.
	OnLink, Automatic bool

	// unmarked is set if the program that added the route did not say what kind of program it is.
	unmarked bool
}

func (r Route) String() string { return fmt.Sprintf("%s via %s", r.To, r.Gateway) }

// parseRoute reads what String wrote.
func parseRoute(text string) (Route, error) {
	to, via, _ := strings.Cut(text, " via ")
	prefix, err := netip.ParsePrefix(to)
	gateway, gatewayErr := netip.ParseAddr(via)
	return Route{To: prefix, Gateway: gateway}, errors.Join(err, gatewayErr)
}

func (r Route) isDefault4() bool { return r.To.Addr().Is4() && r.To.Bits() == 0 }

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
			l.Routes = append(l.Routes, Route{
				To: prefixOf(r.Dst), Gateway: gateway.Unmap(), Metric: r.Priority, OnLink: hop.Flags&unix.RTNH_F_ONLINK != 0,
				Automatic: r.Protocol == unix.RTPROT_DHCP || r.Protocol == unix.RTPROT_RA, unmarked: r.Protocol == unix.RTPROT_BOOT,
			})
			l.Adverts = l.Adverts || r.Protocol == unix.RTPROT_RA
		}
	}
	if err != nil {
		return fmt.Errorf("read the routes: %w", err)
	}
	return nil
}

// markRoutes corrects Automatic where the old DHCP client differs from others.
func (n Network) markRoutes() {
	table := n.routingTable()
	for _, l := range n.Links {
		for i, r := range l.Routes {
			switch {
			case l.DHCP && r.unmarked && r.isDefault4():
				// dhclient does not mark its routes.
				l.Routes[i].Automatic = true
			case r.Automatic && r.Gateway.IsValid() && r.To.IsSingleIP() && slices.Contains(l.Lease.Servers, r.To.Addr()):
				// Only networkd adds routes to a lease's DNS and NTP servers. They matter if the default route leads elsewhere.
				l.Routes[i].Automatic = table.isRedundant(r.To)
			}
		}
	}
}

// leasedMetric gives that of the default route from DHCP. It decides which card carries the traffic.
func (l *Link) leasedMetric() (metric int, ok bool) {
	for _, r := range l.Routes {
		if r.Automatic && r.isDefault4() {
			return r.Metric, true
		}
	}
	return 0, false
}

// ignoresLeasedGateway reports whether the default route comes from elsewhere than this link's lease.
func (n Network) ignoresLeasedGateway(l *Link) bool {
	_, leased := l.leasedMetric()
	return !leased && slices.ContainsFunc(n.routingTable(), Route.isDefault4)
}

// routingTable has the routes of all links, and one without a gateway for each subnet.
type routingTable []Route

func (n Network) routingTable() (t routingTable) {
	for _, l := range n.Links {
		for _, a := range l.Addresses {
			t = append(t, Route{To: a.Masked()})
		}
		t = append(t, l.Routes...)
	}
	return t
}

// lookUp gives the narrowest routes that cover the whole destination, with the preferred one first.
func (t routingTable) lookUp(to netip.Prefix) (found []Route) {
	for _, r := range t {
		switch {
		case r.To.Bits() > to.Bits() || !r.To.Contains(to.Addr()):
		case len(found) == 0 || r.To.Bits() > found[0].To.Bits():
			found = []Route{r}
		case r.To.Bits() == found[0].To.Bits():
			found = append(found, r)
		}
	}
	slices.SortStableFunc(found, func(a, b Route) int { return cmp.Compare(a.Metric, b.Metric) })
	return found
}

// isRedundant reports whether a wider route would send the destination's packets to the same gateway.
func (t routingTable) isRedundant(to netip.Prefix) bool {
	if to.Bits() == 0 {
		return false
	}
	own, wider := t.lookUp(to), t.lookUp(netip.PrefixFrom(to.Addr(), to.Bits()-1))
	return len(own) > 0 && len(wider) > 0 && own[0].Gateway == wider[0].Gateway
}
