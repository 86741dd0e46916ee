package partition

import (
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// dmRequest is the argument of a device-mapper ioctl, with room for a table of one
// target. Early boot has no udev, on which dmsetup and kpartx would wait.
type dmRequest struct {
	unix.DmIoctl
	target unix.DmTargetSpec
	params [256]byte
}

// send acts on the device whose directory in sysfs is dir.
func (r *dmRequest) send(dir sysfs.Dir, command uintptr, flags uint32) error {
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	r.DmIoctl = unix.DmIoctl{
		Version: [3]uint32{unix.DM_VERSION_MAJOR}, Data_size: uint32(unsafe.Sizeof(*r)), Data_start: unix.SizeofDmIoctl,
		Target_count: r.Target_count, Flags: flags,
	}
	copy(r.Uuid[:], dir.Read("dm/uuid"))
	return os.NewSyscallError("device-mapper", ioctl(control, command, r))
}

// linearTable reads the table of a map's partition, and gives its first sector on the map.
func linearTable(dir sysfs.Dir) (table *dmRequest, start string, err error) {
	table = &dmRequest{}
	if err := table.send(dir, unix.DM_TABLE_STATUS, unix.DM_STATUS_TABLE_FLAG); err != nil {
		return nil, "", err
	}
	// The parameters are the map's device number and the sector.
	params := strings.Fields(unix.ByteSliceToString(table.params[:]))
	if table.Target_count != 1 || unix.ByteSliceToString(table.target.Target_type[:]) != "linear" || len(params) != 2 {
		return nil, "", fmt.Errorf("%s is not one linear range of its disk", nodeOf(dir))
	}
	return table, params[1], nil
}

// resizeMapPartition may be called while the partition is mounted.
func resizeMapPartition(dir sysfs.Dir, size int64) error {
	table, _, err := linearTable(dir)
	if err != nil || table.target.Length == uint64(size/512) {
		return err
	}
	table.target.Length, table.target.Next = uint64(size/512), 0
	if err := table.send(dir, unix.DM_TABLE_LOAD, 0); err != nil {
		return err
	}
	// Without DM_SUSPEND_FLAG this resumes, which puts the loaded table in use.
	return new(dmRequest).send(dir, unix.DM_DEV_SUSPEND, unix.DM_SKIP_LOCKFS_FLAG)
}

func removeMapPartition(dir sysfs.Dir) error { return new(dmRequest).send(dir, unix.DM_DEV_REMOVE, 0) }
