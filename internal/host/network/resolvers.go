package network

import (
	"io/fs"
	"net/netip"
	"strings"

	"github.com/osupgrade/osupgrade/internal/judge"
)

const resolved = "systemd-resolved.service"

// Resolvers are the name servers in use. Those on this machine itself are left out.
type Resolvers struct {
	Servers []netip.Addr
	Search  []string
}

func readResolvers(root fs.FS) (r Resolvers) {
	// The second has what systemd-resolved hides behind its stub.
	for _, file := range []string{"etc/resolv.conf", "run/systemd/resolve/resolv.conf"} {
		r = Resolvers{}
		for _, line := range judge.FilesOf(root).Lines(file) {
			switch fields := strings.Fields(line); {
			case len(fields) < 2:
			case fields[0] == "nameserver":
				if server, err := netip.ParseAddr(fields[1]); err == nil && !server.IsLoopback() {
					r.Servers = append(r.Servers, server)
				}
			case (fields[0] == "search" || fields[0] == "domain") && fields[1] != ".":
				r.Search = fields[1:]
			}
		}
		if len(r.Servers) > 0 {
			break
		}
	}
	return r
}

func (r Resolvers) servers(keep func(netip.Addr) bool) (list []string) {
	for _, server := range r.Servers {
		if keep(server) {
			list = append(list, server.String())
		}
	}
	return list
}

// write adds the resolvers for whichever program the image leaves them to.
func (r Resolvers) write(files map[string]string, image judge.Files) {
	servers := r.servers(netip.Addr.IsValid)
	switch {
	case len(servers) == 0:
	case image.Enables(resolved):
		files["systemd/resolved.conf.d/osupgrade.conf"] = new(ini).section("Resolve").
			set("DNS", strings.Join(servers, " ")).set("Domains", strings.Join(r.Search, " ")).String()
	default:
		text := "nameserver " + strings.Join(servers, "\nnameserver ") + "\n"
		if len(r.Search) > 0 {
			text += "search " + strings.Join(r.Search, " ") + "\n"
		}
		files["resolv.conf"] = text
	}
}
