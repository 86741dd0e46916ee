package boot

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

// ensureIdentity gives the node a machine id, storage names and a host name, where it lacks them.
func (b *boot) ensureIdentity() {
	etc := b.data.Etc(b.id)
	warn("remove empty SSH host keys", removeEmptyHostKeys(etc))
	id, err := merge.EnsureMachineID(etc)
	if err != nil {
		warn("make the machine id", err)
		return
	}
	warn("make the node's iSCSI, NVMe and ZFS names", id.EnsureNames(etc, b.root.path("/etc")))
	// systemd keeps the kernel's name if it has no other, and DHCP may still give one.
	if name, _ := os.ReadFile(filepath.Join(etc, "hostname")); b.info.Defaults > 0 && len(bytes.TrimSpace(name)) == 0 && !b.kernelIsNamed() {
		warn("set the host name", b.kernel.SetHostname(id.HostName()))
	}
}

// kernelIsNamed reports whether the initramfs has learnt a name from the network.
// A name that it took from its own copy of the image's /etc/hostname does not count.
func (b *boot) kernelIsNamed() bool {
	name, _ := b.kernel.Hostname()
	image, _ := os.ReadFile(b.root.path("/etc/hostname"))
	return name != "" && name != "(none)" && name != "localhost" && name != string(bytes.TrimSpace(image))
}

// removeEmptyHostKeys lets the keys be made again. ssh-keygen does not flush, so
// a power cut at the first boot can leave files that would lock everybody out.
func removeEmptyHostKeys(etc string) error {
	keys, err := filepath.Glob(filepath.Join(etc, "ssh/ssh_host_*_key"))
	for _, key := range keys {
		if info, statErr := os.Lstat(key); statErr == nil && info.Mode().IsRegular() && info.Size() == 0 {
			err = errors.Join(err, os.Remove(key))
		}
	}
	return err
}
