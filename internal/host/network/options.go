package network

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// Options are those that have an effect and differ from the kernel's default, by the kernel's names.
type Options map[string]string

// readOptions reads those of a bond or a bridge, and of a port. A VLAN's come with the link.
func (l *Link) readOptions() error {
	dir := sysfs.NetworkLinks.Join(l.Name)
	switch l.Kind {
	case bond:
		l.Options = readBond(dir.Join("bonding"))
	case bridge:
		l.Options = readBridge(dir.Join("bridge"))
	}
	switch {
	case l.Master == nil:
	case l.Master.Kind == bond:
		l.PortOptions = bondPortOptions.read(dir.Join("bonding_slave"))
	default:
		l.PortOptions = readBridgePort(dir.Join("brport"))
	}
	return l.readHiddenOptions()
}

// read takes a directory with a file for each option. An older kernel lacks some.
func (t optionTable) read(dir sysfs.Dir) Options {
	found := Options{}
	for _, o := range t {
		fields := strings.Fields(dir.Read(o.name))
		// The bonding driver prints a word and its number, as in "active-backup 1".
		if len(fields) == 2 && strings.Trim(fields[1], "0123456789") == "" {
			fields = fields[:1]
		}
		value := strings.Join(fields, " ")
		// A bridge counts in hundredths of a second, and is off by one with some timer frequencies.
		if hundredths, err := strconv.Atoi(value); err == nil && slices.Contains(bridgeTimers, o.name) {
			value = strconv.Itoa((hundredths + 50) / 100)
		}
		if value != "" && value != o.usual {
			found[o.name] = value
		}
	}
	return found
}

func (o Options) drop(names ...string) {
	for _, name := range names {
		delete(o, name)
	}
}

// readBond leaves out what the bond's mode and monitor ignore, since NetworkManager refuses that.
func readBond(dir sysfs.Dir) Options {
	o := bondOptions.read(dir)
	if o["miimon"] == "0" {
		o.drop("updelay", "downdelay", "peer_notif_delay", "use_carrier")
	}
	if o["arp_interval"] == "" {
		o.drop("arp_ip_target", "arp_validate", "arp_all_targets", "arp_missed_max")
	}
	if o["mode"] != "802.3ad" {
		o.drop("lacp_rate", "lacp_active")
	}
	if !slices.Contains([]string{"active-backup", "balance-tlb", "balance-alb"}, o["mode"]) {
		o.drop("primary")
	}
	return o
}

func readBridge(dir sysfs.Dir) Options {
	o := bridgeOptions.read(dir)
	if o["stp_state"] == "0" {
		o.drop("priority", "forward_delay", "hello_time", "max_age")
	}
	// For some seconds after STP has changed the tree, the kernel shows a shorter time than was set.
	if dir.Read("topology_change") == "1" {
		o.drop("ageing_time")
	}
	return o
}

func readBridgePort(dir sysfs.Dir) Options {
	o := bridgePortOptions.read(dir)
	if dir.Read("bridge/bridge/stp_state") == "0" {
		o.drop("path_cost", "priority")
	}
	return o
}

func vlanOptions(link *netlink.Vlan) Options {
	var flags []string
	for i, on := range []*bool{link.ReorderHdr, link.Gvrp, link.LooseBinding, link.Mvrp, link.BridgeBinding} {
		if on != nil && *on {
			flags = append(flags, vlanFlags[i])
		}
	}
	pairs := func(priorities map[uint32]uint32) string {
		var list []string
		for _, from := range slices.Sorted(maps.Keys(priorities)) {
			list = append(list, fmt.Sprintf("%d:%d", from, priorities[from]))
		}
		return strings.Join(list, " ")
	}
	o := Options{
		"protocol": link.VlanProtocol.String(), "flags": strings.Join(flags, " "),
		"ingress-qos-map": pairs(link.IngressQosMap), "egress-qos-map": pairs(link.EgressQosMap),
	}
	for _, known := range optionsOf[vlan] {
		if o[known.name] == known.usual {
			o.drop(known.name)
		}
	}
	return o
}

// readHiddenOptions notes the options that the kernel shows only over netlink, if they are set.
func (l *Link) readHiddenOptions() error {
	if l.Kind != bond && l.Master == nil {
		return nil
	}
	request, link := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK), nl.NewIfInfomsg(unix.AF_UNSPEC)
	link.Index = int32(l.index)
	request.AddData(link)
	answers, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err != nil || len(answers) == 0 {
		return err
	}
	isSet := func(part, attribute uint16) bool {
		value := nested(answers[0][unix.SizeofIfInfomsg:], unix.IFLA_LINKINFO, part, attribute)
		return slices.ContainsFunc(value, func(b byte) bool { return b != 0 })
	}
	if l.Kind == bond && isSet(unix.IFLA_INFO_DATA, unix.IFLA_BOND_NS_IP6_TARGET) {
		l.Options["ns_ip6_target"] = "set"
	}
	switch {
	case l.Master == nil:
	case l.Master.Kind == bond && isSet(unix.IFLA_INFO_SLAVE_DATA, unix.IFLA_BOND_SLAVE_PRIO):
		l.PortOptions["prio"] = "set"
	case l.Master.Kind == bridge && isSet(unix.IFLA_INFO_SLAVE_DATA, unix.IFLA_BRPORT_LOCKED):
		l.PortOptions["locked"] = "1"
	}
	return nil
}

// nested gives the value of a netlink attribute within others, or nil.
func nested(data []byte, path ...uint16) []byte {
	for _, kind := range path {
		attributes, _ := nl.ParseRouteAttr(data)
		data = nil
		for _, a := range attributes {
			if a.Attr.Type&nl.NLA_TYPE_MASK == kind {
				data = a.Value
			}
		}
	}
	return data
}
