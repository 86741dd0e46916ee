package network

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// option says how each network manager spells one of the kernel's options. Only spellings that
// NetworkManager 1.40 and systemd 249 know are here, since both ignore a key that they do not know.
type option struct {
	name string
	// usual is the kernel's default. It is empty for an option that is always written.
	usual             string
	keyfile, networkd spelling
}

type optionTable []option

// A spelling gives the lines that set an option to a value, or reports that there are none.
type spelling func(value string) (lines []string, ok bool)

// A dialect picks one manager's spelling.
type dialect func(option) spelling

func inKeyfile(o option) spelling  { return o.keyfile }
func inNetworkd(o option) spelling { return o.networkd }

// never is for an option that a manager's settings cannot hold.
func never(string) ([]string, bool) { return nil, false }

// elsewhere is for an option that the writer puts into another file.
func elsewhere(string) ([]string, bool) { return nil, true }

// key takes the values that the manager knows, if it does not know all.
func key(name string, only ...string) spelling {
	return func(value string) ([]string, bool) {
		return []string{name + "=" + value}, len(only) == 0 || slices.Contains(only, value)
	}
}

func millis(name string) spelling {
	return func(value string) ([]string, bool) { return key(name)(value + "ms") }
}

func list(name, separator string) spelling {
	return func(value string) ([]string, bool) { return key(name)(strings.ReplaceAll(value, " ", separator)) }
}

// words takes a word for each number from 0 on.
func words(name string, byNumber ...string) spelling {
	return func(value string) ([]string, bool) {
		i, err := strconv.Atoi(value)
		if err != nil || i < 0 || i >= len(byNumber) {
			return nil, false
		}
		return key(name)(byNumber[i])
	}
}

func onOff(name string) spelling { return words(name, "false", "true") }

// mask turns the kernel's hexadecimal into decimal.
func mask(name string) spelling {
	return func(value string) ([]string, bool) {
		bits, err := strconv.ParseUint(value, 0, 16)
		return []string{name + "=" + strconv.FormatUint(bits, 10)}, err == nil
	}
}

// alike is for a bond's option, which NetworkManager calls as the kernel does.
func alike(name, usual string, networkd spelling) option {
	return option{name, usual, key(name), networkd}
}

func neither(name, usual string) option { return option{name, usual, never, never} }

var optionsOf = map[string]optionTable{
	bond: bondOptions, bridge: bridgeOptions,
	vlan: {
		{"protocol", "802.1q", never, key("Protocol")},
		{"flags", "reorder_hdr", keyfileVLANFlags, networkdVLANFlags},
		{"ingress-qos-map", "", list("ingress-priority-map", ";"), never},
		{"egress-qos-map", "", list("egress-priority-map", ";"), never},
	},
}

var bondOptions = optionTable{
	alike("mode", "", key("Mode")),
	alike("miimon", "", millis("MIIMonitorSec")),
	alike("updelay", "0", millis("UpDelaySec")),
	alike("downdelay", "0", millis("DownDelaySec")),
	alike("use_carrier", "1", never),
	alike("peer_notif_delay", "0", never),
	alike("arp_interval", "0", millis("ARPIntervalSec")),
	{"arp_ip_target", "", list("arp_ip_target", ","), key("ARPIPTargets")},
	alike("arp_validate", "none", key("ARPValidate", "active", "backup", "all")),
	alike("arp_all_targets", "any", key("ARPAllTargets")),
	neither("arp_missed_max", "2"),
	alike("primary", "", elsewhere),
	alike("primary_reselect", "always", key("PrimaryReselectPolicy")),
	alike("fail_over_mac", "none", key("FailOverMACPolicy")),
	alike("xmit_hash_policy", "layer2", key("TransmitHashPolicy", "layer3+4", "layer2+3", "encap2+3", "encap3+4")),
	alike("lacp_rate", "slow", key("LACPTransmitRate")),
	neither("lacp_active", "on"),
	{"ad_select", "stable", key("ad_select", "bandwidth", "count"), key("AdSelect", "bandwidth", "count")},
	alike("ad_actor_sys_prio", "65535", key("AdActorSystemPriority")),
	alike("ad_actor_system", "00:00:00:00:00:00", key("AdActorSystem")),
	alike("ad_user_port_key", "0", key("AdUserPortKey")),
	alike("min_links", "0", key("MinLinks")),
	alike("all_slaves_active", "0", onOff("AllSlavesActive")),
	alike("resend_igmp", "1", key("ResendIGMP")),
	alike("num_grat_arp", "1", key("GratuitousARP")),
	alike("packets_per_slave", "1", key("PacketsPerSlave")),
	alike("lp_interval", "1", key("LearnPacketIntervalSec")),
	alike("tlb_dynamic_lb", "1", onOff("DynamicTransmitLoadBalancing")),
}

var bondPortOptions = optionTable{{"queue_id", "0", key("queue-id"), never}}

// bridgeTimers are held in whole seconds here.
var bridgeTimers = []string{
	"forward_delay", "hello_time", "max_age", "ageing_time", "multicast_last_member_interval", "multicast_membership_interval",
	"multicast_querier_interval", "multicast_query_interval", "multicast_query_response_interval", "multicast_startup_query_interval",
}

var bridgeOptions = optionTable{
	// The state 2 means that a daemon runs STP, with settings of its own.
	{"stp_state", "", onOff("stp"), onOff("STP")},
	{"priority", "32768", key("priority"), networkdPriority},
	{"forward_delay", "15", key("forward-delay"), key("ForwardDelaySec")},
	{"hello_time", "2", key("hello-time"), key("HelloTimeSec")},
	{"max_age", "20", key("max-age"), key("MaxAgeSec")},
	{"ageing_time", "300", key("ageing-time"), key("AgeingTimeSec")},
	{"group_fwd_mask", "0x0", mask("group-forward-mask"), mask("GroupForwardMask")},
	{"group_addr", "01:80:c2:00:00:00", key("group-address"), never},
	{"multicast_snooping", "1", onOff("multicast-snooping"), onOff("MulticastSnooping")},
	{"multicast_querier", "0", onOff("multicast-querier"), onOff("MulticastQuerier")},
	{"multicast_router", "1", words("multicast-router", "disabled", "auto", "enabled"), never},
	{"multicast_query_use_ifaddr", "0", onOff("multicast-query-use-ifaddr"), never},
	{"multicast_igmp_version", "2", never, key("MulticastIGMPVersion")},
	neither("multicast_mld_version", "1"),
	neither("multicast_last_member_count", "2"),
	neither("multicast_last_member_interval", "1"),
	neither("multicast_membership_interval", "260"),
	neither("multicast_querier_interval", "255"),
	neither("multicast_query_interval", "125"),
	neither("multicast_query_response_interval", "10"),
	neither("multicast_startup_query_count", "2"),
	neither("multicast_startup_query_interval", "31"),
	// Each port of such a bridge has a list of VLANs.
	neither("vlan_filtering", "0"),
	neither("no_linklocal_learn", "0"),
	neither("nf_call_iptables", "0"),
	neither("nf_call_ip6tables", "0"),
	neither("nf_call_arptables", "0"),
}

// networkdPriority refuses 0, which networkd takes to mean the default.
func networkdPriority(value string) ([]string, bool) {
	return []string{"Priority=" + value}, value != "0"
}

var bridgePortOptions = optionTable{
	// The kernel does not say whether it chose the cost itself, by the link's speed.
	{"path_cost", "", key("path-cost"), key("Cost")},
	{"priority", "32", key("priority"), key("Priority")},
	{"hairpin_mode", "0", onOff("hairpin-mode"), onOff("HairPin")},
	{"learning", "1", never, onOff("Learning")},
	{"unicast_flood", "1", never, onOff("UnicastFlood")},
	{"multicast_flood", "1", never, onOff("MulticastFlood")},
	{"multicast_to_unicast", "0", never, onOff("MulticastToUnicast")},
	{"multicast_fast_leave", "0", never, onOff("FastLeave")},
	{"multicast_router", "1", never, words("MulticastRouter", "no", "query", "permanent", "temporary")},
	{"neigh_suppress", "0", never, onOff("NeighborSuppression")},
	{"proxyarp", "0", never, onOff("ProxyARP")},
	{"proxyarp_wifi", "0", never, onOff("ProxyARPWiFi")},
	neither("bpdu_guard", "0"),
	neither("root_block", "0"),
	neither("broadcast_flood", "1"),
	neither("isolated", "0"),
	neither("group_fwd_mask", "0x0"),
	neither("backup_port", ""),
}

// vlanFlags are in the order of their bits. No manager knows the last.
var vlanFlags = []string{"reorder_hdr", "gvrp", "loose_binding", "mvrp", "bridge_binding"}

func keyfileVLANFlags(value string) ([]string, bool) {
	bits := 0
	for _, flag := range strings.Fields(value) {
		bits |= 1 << slices.Index(vlanFlags, flag)
	}
	return []string{"flags=" + strconv.Itoa(bits)}, !strings.Contains(value, "bridge_binding")
}

func networkdVLANFlags(value string) (lines []string, ok bool) {
	for i, name := range []string{"ReorderHeader", "GVRP", "LooseBinding", "MVRP"} {
		lines = append(lines, name+"="+strconv.FormatBool(strings.Contains(value, vlanFlags[i])))
	}
	return lines, !strings.Contains(value, "bridge_binding")
}

func (l *Link) portTable() optionTable {
	if l.Master == nil {
		return nil
	}
	return map[string]optionTable{bond: bondPortOptions, bridge: bridgePortOptions}[l.Master.Kind]
}

// spell gives the lines for the options that the dialect can hold.
func (o Options) spell(table optionTable, in dialect) (all []string) {
	for _, known := range table {
		if value, isSet := o[known.name]; isSet {
			if lines, ok := in(known)(value); ok {
				all = append(all, lines...)
			}
		}
	}
	return all
}

// unspellable lists the others, as NAME=VALUE.
func (o Options) unspellable(table optionTable, in dialect) (lost []string) {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		ok := false
		if i := slices.IndexFunc(table, func(known option) bool { return known.name == name }); i >= 0 {
			_, ok = in(table[i])(o[name])
		}
		if !ok {
			lost = append(lost, name+"="+o[name])
		}
	}
	return lost
}
