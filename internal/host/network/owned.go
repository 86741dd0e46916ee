package network

// Settings are the files and directories in which network managers and resolvers keep their settings.
// SetupFor alone decides which of them a node gets. Hook scripts, such as /etc/network/if-up.d, are not among them.
var Settings = []string{
	"/etc/systemd/network", "/etc/systemd/networkd.conf", "/etc/systemd/networkd.conf.d",
	"/etc/network/interfaces", "/etc/network/interfaces.d", "/etc/default/networking",
	"/etc/dhcp/dhclient.conf", "/etc/dhcpcd.conf",
	"/etc/netplan",
	"/etc/NetworkManager/NetworkManager.conf", "/etc/NetworkManager/conf.d", "/etc/NetworkManager/system-connections",
	"/etc/sysconfig/network-scripts",
	"/etc/sysconfig/network", "/etc/wicked",
	"/etc/resolv.conf", "/etc/resolvconf.conf", "/etc/resolvconf/resolv.conf.d", "/etc/systemd/resolved.conf", "/etc/systemd/resolved.conf.d",
}

// Units are those of network managers and resolvers, with their aliases. SetupFor alone decides which of them a node enables.
var Units = []string{
	"systemd-networkd.service", "systemd-networkd.socket", "systemd-networkd-wait-online.service", "systemd-network-generator.service",
	"dbus-org.freedesktop.network1.service", "networkd-dispatcher.service",
	"networking.service", "ifupdown-wait-online.service", "dhcpcd.service",
	"NetworkManager.service", "NetworkManager-wait-online.service", "NetworkManager-dispatcher.service",
	"dbus-org.freedesktop.NetworkManager.service", "dbus-org.freedesktop.nm-dispatcher.service", "network.service",
	"wicked.service", "wickedd.service", "wickedd-auto4.service", "wickedd-dhcp4.service", "wickedd-dhcp6.service", "wickedd-nanny.service",
	"dbus-org.opensuse.Network.AUTO4.service", "dbus-org.opensuse.Network.DHCP4.service",
	"dbus-org.opensuse.Network.DHCP6.service", "dbus-org.opensuse.Network.Nanny.service",
	"systemd-resolved.service", "dbus-org.freedesktop.resolve1.service", "resolvconf.service",
}
