package network

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"encoding/xml"
	"io/fs"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Each method here reports whether one DHCP client has leased the address for the link.

func (c clients) networkd(l *Link, address netip.Addr) (lease Lease, ok bool) {
	file := variables(c.text("run/systemd/netif/leases/" + strconv.Itoa(l.index)))
	id, err := hex.DecodeString(file["CLIENTID"])
	lease = Lease{ClientID: id, Known: err == nil && len(id) > 0}
	for _, word := range strings.Fields(file["DNS"] + " " + file["NTP"]) {
		if server, err := netip.ParseAddr(word); err == nil {
			lease.Servers = append(lease.Servers, server)
		}
	}
	return lease, file["ADDRESS"] == address.String()
}

func (c clients) networkManager(l *Link, address netip.Addr) (Lease, bool) {
	device := variables(c.text("run/NetworkManager/devices/" + strconv.Itoa(l.index)))
	uuid := device["connection-uuid"]
	leased := cmp.Or(device["dhcp4.ip_address"], variables(c.text("var/lib/NetworkManager/internal-" + uuid + "-" + l.Name + ".lease"))["ADDRESS"])
	if uuid == "" || leased != address.String() {
		return Lease{}, false
	}
	if id := parseHex(device["dhcp4.dhcp_client_identifier"]); id != nil {
		return Lease{ClientID: id, Known: true}, true
	}
	// Before version 1.42 it notes no id. The lease file also outlasts a change to a static address.
	if device["dhcp4.ip_address"] == "" && !l.DHCP {
		return Lease{}, false
	}
	switch setting := c.networkManagerID(uuid); setting {
	case "", "mac", "none":
		return Lease{Known: true}, true
	case "perm-mac":
		return Lease{ClientID: macID(cmp.Or(l.MAC, l.CurrentMAC)), Known: true}, true
	case "duid", "ipv6-duid", "stable":
		return Lease{}, true
	default:
		return Lease{ClientID: hexOrText(setting), Known: true}, true
	}
}

// networkManagerID gives a connection's setting for the client id, or else the default for all connections.
func (c clients) networkManagerID(uuid string) string {
	var own, usual string
	for _, pattern := range []string{
		"usr/lib/NetworkManager/conf.d/*.conf", "etc/NetworkManager/NetworkManager.conf", "etc/NetworkManager/conf.d/*.conf",
		"etc/sysconfig/network-scripts/ifcfg-*", "etc/NetworkManager/system-connections/*", "run/NetworkManager/system-connections/*",
	} {
		found, _ := fs.Glob(c.root, pattern)
		for _, name := range found {
			file := variables(c.text(name))
			if usual = cmp.Or(file["ipv4.dhcp-client-id"], usual); cmp.Or(file["uuid"], file["UUID"]) == uuid {
				own = cmp.Or(file["dhcp-client-id"], file["DHCP_CLIENT_ID"])
			}
		}
	}
	return cmp.Or(own, usual)
}

func (c clients) wicked(l *Link, address netip.Addr) (Lease, bool) {
	var file struct {
		Address  string `xml:"dhcp>address"`
		ClientID string `xml:"dhcp>client-id"`
	}
	name := "/wicked/lease-" + l.Name + "-dhcp-ipv4.xml"
	err := xml.Unmarshal([]byte(c.text("run"+name, "var/lib"+name)), &file)
	// The file outlasts a change to a static address.
	method := variables(c.text("etc/sysconfig/network/ifcfg-" + l.Name))["BOOTPROTO"]
	inUse := len(c.running("wickedd-dhcp4")) > 0 && (method == "" || strings.HasPrefix(method, "dhcp") && method != "dhcp6")
	return Lease{ClientID: parseHex(file.ClientID), Known: true}, err == nil && inUse && file.Address == address.String()
}

// dhclientData is a quoted string, or bytes such as 1:a:ff.
const dhclientData = `("(?:[^"\\]|\\.)*"|[^\s;]+)`

var (
	dhclientLease   = regexp.MustCompile(`(?ms)^lease \{$.*?^\}`)
	dhclientEcho    = regexp.MustCompile(`(?m)^\s*option dhcp-client-identifier ` + dhclientData)
	dhclientDUID    = regexp.MustCompile(`(?m)^default-duid ` + dhclientData)
	dhclientSend    = regexp.MustCompile(`(?m)^[^#\n]*?\bsend\s+dhcp-client-identifier\s*=?\s*` + dhclientData)
	dhclientSection = regexp.MustCompile(`(?m)^\s*interface\s+"([^"]*)"\s*\{[^}]*\}`)
	dhclientEscape  = regexp.MustCompile(`\\([0-3][0-7]{2}|.)`)
)

func (c clients) dhclient(l *Link, address netip.Addr) (Lease, bool) {
	for _, args := range c.running("dhclient") {
		after := func(flag string) string {
			if i := slices.Index(args, flag); i >= 0 && i+1 < len(args) {
				return args[i+1]
			}
			return ""
		}
		file := c.text(after("-lf"), "var/lib/dhcp/dhclient.leases", "var/lib/dhclient/dhclient.leases")
		// The last lease is the one in use.
		leases := slices.DeleteFunc(dhclientLease.FindAllString(file, -1), func(lease string) bool { return !strings.Contains(lease, `interface "`+l.Name+`";`) })
		if len(leases) == 0 || !strings.Contains(leases[len(leases)-1], "fixed-address "+address.String()+";") {
			continue
		}
		// Some servers repeat the id in their answer.
		echoed := lastMatch(dhclientEcho, leases[len(leases)-1])
		switch id := cmp.Or(echoed, dhclientSetting(c.text(after("-cf"), "etc/dhcp/dhclient.conf"), l.Name)); {
		case id == "hardware", id == "" && !slices.Contains(args, "-i"):
			return Lease{Known: true}, true
		case id != "":
			// An expression, such as gethostname(), gives no bytes.
			return Lease{ClientID: dhclientBytes(id), Known: dhclientBytes(id) != nil}, true
		}
		if duid := dhclientBytes(lastMatch(dhclientDUID, file)); duid != nil {
			return Lease{ClientID: duidID(l.macIAID(), duid), Known: true}, true
		}
		return Lease{}, true
	}
	return Lease{}, false
}

// dhclientSetting gives the client id in dhclient.conf, where a link's own section wins.
func dhclientSetting(config, link string) string {
	id := lastMatch(dhclientSend, dhclientSection.ReplaceAllString(config, ""))
	for _, section := range dhclientSection.FindAllStringSubmatch(config, -1) {
		if section[1] == link {
			id = cmp.Or(lastMatch(dhclientSend, section[0]), id)
		}
	}
	return id
}

func dhclientBytes(data string) []byte {
	if len(data) < 2 || data[0] != '"' {
		return parseHex(data)
	}
	return []byte(dhclientEscape.ReplaceAllStringFunc(data[1:len(data)-1], func(escape string) string {
		if b, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
			return string([]byte{byte(b)})
		}
		return escape[1:]
	}))
}

// lastMatch gives the pattern's first group, or "".
func lastMatch(pattern *regexp.Regexp, text string) string {
	if all := pattern.FindAllStringSubmatch(text, -1); all != nil {
		return all[len(all)-1][1]
	}
	return ""
}

func (c clients) dhcpcd(l *Link, address netip.Addr) (Lease, bool) {
	state := func(name string) string { return c.text("var/lib/dhcpcd/"+name, "var/db/dhcpcd/"+name) }
	leased, echoed := parseAnswer([]byte(state(l.Name + ".lease")))
	if leased != address || len(c.running("dhcpcd")) == 0 {
		return Lease{}, false
	}
	if echoed != nil {
		return Lease{ClientID: echoed, Known: true}, true
	}
	settings := dhcpcdSettings(c.text("etc/dhcpcd.conf"), l.Name)
	if id := settings["clientid"]; id != "" {
		return Lease{ClientID: hexOrText(id), Known: true}, true
	}
	if _, usesDUID := settings["duid"]; !usesDUID {
		return Lease{Known: true}, true
	}
	iaid, duid := l.macIAID(), parseHex(settings["duid"])
	if number, err := strconv.ParseUint(settings["iaid"], 0, 32); err == nil {
		iaid = binary.BigEndian.AppendUint32(nil, uint32(number))
	} else if settings["iaid"] != "" {
		iaid = parseHex(settings["iaid"])
	} else if l.Kind == vlan {
		iaid = binary.BigEndian.AppendUint32(nil, 0xff000000|uint32(l.VLAN))
	}
	if duid == nil {
		duid = parseHex(strings.TrimSpace(state("duid")))
	}
	if duid == nil || len(iaid) != 4 {
		return Lease{}, true
	}
	return Lease{ClientID: duidID(iaid, duid), Known: true}, true
}

// dhcpcdSettings gives those that hold for a link: the ones before any section, and those of its own.
func dhcpcdSettings(config, link string) map[string]string {
	settings, holds := map[string]string{}, true
	for line := range strings.Lines(config) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		switch key, value := words[0], strings.Trim(strings.Join(words[1:], " "), `"`); {
		case key == "interface", key == "profile", key == "ssid":
			holds = key == "interface" && value == link
		case holds:
			if settings[key] = value; key == "clientid" {
				delete(settings, "duid")
			}
		}
	}
	return settings
}

// parseAnswer reads a server's DHCP message, which dhcpcd keeps as its lease file.
func parseAnswer(message []byte) (address netip.Addr, clientID []byte) {
	const addressAt, optionsAt = 16, 240
	const pad, clientIDOption, end = 0, 61, 255
	if len(message) < optionsAt {
		return netip.Addr{}, nil
	}
	address = netip.AddrFrom4([4]byte(message[addressAt:]))
	for rest := message[optionsAt:]; len(rest) > 1 && rest[0] != end; {
		size := 2 + int(rest[1])
		switch {
		case rest[0] == pad:
			size = 1
		case size > len(rest):
			return address, nil
		case rest[0] == clientIDOption && size > 3:
			return address, rest[2:size]
		}
		rest = rest[size:]
	}
	return address, nil
}
