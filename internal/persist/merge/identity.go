package merge

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// identityFiles tell one node from another, and so never come from an image.
var identityFiles = []string{
	"machine-id", "hostname", "hostid", "random-seed",
	"ssh/ssh_host_*key*", "dropbear/dropbear_*_host_key*",
	"iscsi/initiatorname.iscsi", "nvme/hostnqn", "nvme/hostid",
}

// MachineID is the content of /etc/machine-id. The node's other generated names are
// derived from it, so they stay the same after a fallback.
type MachineID []byte

// EnsureMachineID gives an /etc a machine id if it has none. That also keeps systemd from
// treating this as a first boot, at which it may wait for input at the console.
func EnsureMachineID(etc string) (MachineID, error) {
	const length = 32
	path := filepath.Join(etc, "machine-id")
	if id, err := os.ReadFile(path); len(id) >= length {
		return id[:length], nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var random [16]byte
	_, _ = rand.Read(random[:]) // never fails
	id := fmt.Appendf(nil, "%x\n", asUUID(random[:]))
	return id[:length], record.WriteFile(path, id, 0o444)
}

func asUUID(b []byte) []byte {
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return b[:16]
}

// derive returns bytes for one purpose, from which the machine id cannot be recovered.
func (id MachineID) derive(purpose string) []byte {
	mac := hmac.New(sha256.New, id)
	mac.Write([]byte("osupgrade " + purpose))
	return mac.Sum(nil)
}

// HostName returns the name for a node that has not been given one.
func (id MachineID) HostName() string { return fmt.Sprintf("node-%x", id.derive("host name")[:4]) }

// EnsureNames writes the iSCSI, NVMe and ZFS host names that etc lacks, if the image's /etc shows that it uses them.
func (id MachineID) EnsureNames(etc, image string) (err error) {
	u := asUUID(id.derive("nvme"))
	uuid := fmt.Sprintf("%x-%x-%x-%x-%x\n", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
	for _, file := range []struct{ name, wantedBy, content string }{
		{"iscsi/initiatorname.iscsi", "iscsi", fmt.Sprintf("InitiatorName=iqn.2005-03.org.open-iscsi:%x\n", id.derive("iscsi")[:6])},
		{"nvme/hostnqn", "nvme", "nqn.2014-08.org.nvmexpress:uuid:" + uuid},
		{"nvme/hostid", "nvme", uuid},
		{"hostid", "hostid", string(id.derive("hostid")[:4])},
	} {
		path := filepath.Join(etc, file.name)
		_, unwanted := os.Lstat(filepath.Join(image, file.wantedBy))
		_, noDir := os.Stat(filepath.Dir(path))
		if _, absent := os.Lstat(path); unwanted == nil && noDir == nil && errors.Is(absent, fs.ErrNotExist) {
			err = errors.Join(err, record.WriteFile(path, []byte(file.content), 0o644))
		}
	}
	return err
}
