package network

import (
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// system has these programs and files. A unit is enabled if its name starts with a plus.
func system(names ...string) fs.FS {
	tree := fstest.MapFS{}
	for _, name := range names {
		if unit, enabled := strings.CutPrefix(name, "+"); strings.HasSuffix(name, ".service") {
			if name = "usr/lib/systemd/system/" + unit; enabled {
				tree["etc/systemd/system/multi-user.target.wants/"+unit] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("/" + name)}
			}
		}
		tree[name] = &fstest.MapFile{Data: []byte("-"), Mode: 0o755}
	}
	return tree
}

func TestSettingsAreCarriedOnlyToAnImageThatReadsThem(t *testing.T) {
	leased := Network{Links: []*Link{{Name: "eth0", Kind: card, MAC: "02:00:00:00:00:01", DHCP: true, Addresses: []Address{{Prefix: netip.MustParsePrefix("192.0.2.1/24"), Automatic: true}}}}}
	debian := system("+networking.service", "etc/network/interfaces", "sbin/dhclient")
	ubuntu := system("usr/sbin/netplan", "etc/netplan/50.yaml", "+systemd-networkd.service")
	for name, c := range map[string]struct {
		old, image fs.FS
		want       string
	}{
		"the same manager":    {debian, system("+networking.service", "sbin/dhclient"), "ifupdown are carried"},
		"but no DHCP client":  {debian, system("+networking.service", "systemd-networkd.service"), "written for systemd-networkd"},
		"another DHCP client": {debian, system("+networking.service", "sbin/dhcpcd", "systemd-networkd.service"), "written for systemd-networkd"},
		"connections in ifcfg files": {
			system("+NetworkManager.service", "etc/NetworkManager/system-connections/a", "etc/sysconfig/network-scripts/ifcfg-eth0"),
			system("+NetworkManager.service"), "written for NetworkManager",
		},
		"beside another manager": {debian, system("+networking.service", "sbin/dhclient", "+NetworkManager.service"), "written for NetworkManager"},
		"netplan on both":        {ubuntu, system("usr/sbin/netplan", "+systemd-networkd.service"), "netplan are carried"},
		"netplan on one":         {ubuntu, system("+systemd-networkd.service"), "written for systemd-networkd"},
		"no saved connection":    {system("+NetworkManager.service"), system("+NetworkManager.service"), "written for NetworkManager"},
		"no manager at all":      {debian, system("NetworkManager.service"), "install one of them"},
	} {
		s, err := leased.SetupFor(c.old, judge.FilesOf(c.image))
		if err != nil {
			s.How = err.Error()
		}
		if !strings.Contains(s.How, c.want) || (len(s.Carried) > 0) != strings.Contains(c.want, "carried") {
			t.Errorf("%s: %q, with %v", name, s.How, s.Carried)
		}
		if written := strings.Join(slices.Collect(maps.Values(s.Files)), ""); strings.Contains(written, "192.0.2.1") {
			t.Errorf("%s: a lease is written down as an address:\n%s", name, written)
		}
	}
}

func TestResolversBehindAStubAreFound(t *testing.T) {
	r := readResolvers(fstest.MapFS{
		"etc/resolv.conf":                 {Data: []byte("nameserver 127.0.0.53\r\nsearch .\r\n")},
		"run/systemd/resolve/resolv.conf": {Data: []byte("# real\nnameserver 192.0.2.53\nnameserver fe80::1%eth0\nnameserver\nsearch a.example b.example\n")},
	})
	files := map[string]string{}
	r.write(files, judge.FilesOf(system()))
	if want := "nameserver 192.0.2.53\nnameserver fe80::1%eth0\nsearch a.example b.example\n"; files["resolv.conf"] != want {
		t.Errorf("got %q", files)
	}
}

func TestOnlyAServerThatGreetsCountsAsSSH(t *testing.T) {
	for greeting, want := range map[string]string{"SSH-2.0-test\r\n": "", "220 mail\r\n": "no SSH server", "": "no SSH server"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testenv.Check(t, err)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = conn.Write([]byte(greeting))
				_ = conn.Close()
			}
		}()
		err = Check(t.Context(), state.Reach{SSH: []string{listener.Addr().String()}})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v", greeting, err)
		}
		testenv.Check(t, listener.Close())
	}
}
