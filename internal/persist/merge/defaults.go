package merge

import "golang.org/x/sys/unix"

const defaultHosts = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"

const cloudInitDefaults = `# osupgrade's root is read-only, and it grows the data partition itself.
growpart:
  mode: "off"
resize_rootfs: false
locale: false
`

// resolvedLinks are where systemd-resolved is enabled.
var resolvedLinks = []string{
	"systemd/system/dbus-org.freedesktop.resolve1.service",
	"systemd/system/sysinit.target.wants/systemd-resolved.service",
	"systemd/system/multi-user.target.wants/systemd-resolved.service",
}

// withDefaults fills in the files of an image's /etc that a container build leaves
// empty, since it mounts its own over them. Other network managers write resolv.conf themselves.
// It also turns off the modules of cloud-init that write to the root.
func withDefaults(etc *entry) *entry {
	empty := func(name string) bool {
		return etc.child(name) == nil || etc.child(name).isFile() && etc.child(name).size == 0
	}
	if empty("hosts") {
		etc.children["hosts"] = textFile(defaultHosts)
	}
	if dropIns := etc.at("cloud/cloud.cfg.d"); dropIns.isDir() && dropIns.child("01_osupgrade.cfg") == nil {
		dropIns.children["01_osupgrade.cfg"] = textFile(cloudInitDefaults)
	}
	for _, link := range resolvedLinks {
		if etc.at(link) != nil && empty("resolv.conf") {
			etc.children["resolv.conf"] = &entry{mode: unix.S_IFLNK | 0o777, target: "../run/systemd/resolve/stub-resolv.conf"}
		}
	}
	return etc
}

func textFile(text string) *entry { return (&entry{mode: unix.S_IFREG | 0o644}).withData([]byte(text)) }
