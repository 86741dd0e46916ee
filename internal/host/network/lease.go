package network

import (
	"bytes"
	"io/fs"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Lease is what the old system's DHCP client has noted about a link's IPv4 address.
type Lease struct {
	// ClientID is option 61, by which a server recognises the machine. It is empty if the client sent none.
	ClientID []byte
	// Known is set if ClientID could be found out.
	Known bool
	// Servers are the DNS and NTP servers to which the client has added routes.
	Servers []netip.Addr
}

// The first byte of a client id says what follows.
const textMarker, macMarker, duidMarker = 0, 1, 255

// clients reads the files of the DHCP clients on a running system.
type clients struct {
	root fs.FS
	// commands has the command line of each process.
	commands [][]string
}

func readClients(root fs.FS) clients {
	c := clients{root: root}
	found, _ := fs.Glob(root, "proc/[1-9]*/cmdline")
	for _, name := range found {
		// dhcpcd replaces its command line with a title, which has spaces.
		if words := strings.Fields(strings.ReplaceAll(c.text(name), "\x00", " ")); len(words) > 0 {
			c.commands = append(c.commands, words)
		}
	}
	return c
}

// running gives the arguments of each process of a program.
func (c clients) running(program string) (found [][]string) {
	for _, words := range c.commands {
		if strings.TrimSuffix(path.Base(words[0]), ":") == program {
			found = append(found, words[1:])
		}
	}
	return found
}

// text gives the content of the first of these files that can be read.
func (c clients) text(names ...string) string {
	for _, name := range names {
		if content, err := fs.ReadFile(c.root, strings.TrimPrefix(path.Clean(name), "/")); err == nil {
			return string(content)
		}
	}
	return ""
}

// takeLease asks each client whether it has leased one of the link's addresses. An address need not show that
// by itself: wicked gives it no lifetime, and no client does for a lease that never ends.
func (l *Link) takeLease(c clients) {
	// dhclient comes before NetworkManager, which may have started it.
	for _, find := range []func(*Link, netip.Addr) (Lease, bool){c.networkd, c.dhclient, c.networkManager, c.wicked, c.dhcpcd} {
		for i, a := range l.Addresses {
			if !a.Addr().Is4() {
				continue
			}
			if lease, ok := find(l, a.Addr()); ok {
				l.DHCP, l.Lease, l.Addresses[i].Automatic = true, lease, true
				return
			}
		}
	}
}

// sendsMAC reports whether the MAC address is the right client id. A server falls back on it when a client sends none.
func (l *Link) sendsMAC() bool {
	return len(l.Lease.ClientID) == 0 || bytes.Equal(l.Lease.ClientID, macID(l.CurrentMAC))
}

func macID(mac string) []byte { return append([]byte{macMarker}, parseHex(mac)...) }

// duidID builds a client id of RFC 4361.
func duidID(iaid, duid []byte) []byte { return slices.Concat([]byte{duidMarker}, iaid, duid) }

// macIAID is the IAID that dhclient and dhcpcd give a link.
func (l *Link) macIAID() []byte {
	mac := parseHex(l.CurrentMAC)
	return mac[max(len(mac)-4, 0):]
}

// hexOrText reads a client id as NetworkManager and dhcpcd read one in their settings.
func hexOrText(value string) []byte {
	if id := parseHex(value); len(id) > 1 {
		return id
	}
	return append([]byte{textMarker}, value...)
}

// parseHex reads bytes such as 1:a:ff, and gives nil for other text.
func parseHex(text string) (data []byte) {
	for part := range strings.SplitSeq(text, ":") {
		b, err := strconv.ParseUint(part, 16, 8)
		if err != nil {
			return nil
		}
		data = append(data, byte(b))
	}
	return data
}

func colonHex(data []byte) string { return net.HardwareAddr(data).String() }

// variables reads the lines that have the form KEY=VALUE.
func variables(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, "="); ok {
			values[strings.TrimSpace(key)] = strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
	return values
}
