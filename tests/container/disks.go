package container

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"golang.org/x/sys/unix"
)

// device is a disk or a partition, as the node is to see it.
type device struct {
	// Sysfs is its directory below /sys/devices, such as vda/vda3.
	Sysfs        string
	Major, Minor uint32
	// Attributes are the files in that directory.
	Attributes map[string]string
}

// loop is an image file behind a loop device, which goes when the last user closes it.
type loop struct{ *os.File }

// attach gives the file a loop device, with a device for each partition.
func attach(path string) (loop, error) {
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return loop{}, err
	}
	defer image.Close()
	table, err := gpt.Read(image, 512, 512)
	if err != nil {
		return loop{}, err
	}
	l, err := configureLoop(image)
	if err != nil {
		return loop{}, err
	}
	for _, p := range table.Partitions {
		part := unix.BlkpgPartition{Start: int64(p.Start) * 512, Length: int64(p.End-p.Start+1) * 512, Pno: int32(p.Index)}
		arg := unix.BlkpgIoctlArg{Op: unix.BLKPG_ADD_PARTITION, Datalen: int32(unsafe.Sizeof(part)), Data: (*byte)(unsafe.Pointer(&part))}
		// A kernel that reads GPTs has added it already.
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, l.Fd(), unix.BLKPG, uintptr(unsafe.Pointer(&arg))); errno != 0 && errno != unix.EBUSY {
			return loop{}, errors.Join(fmt.Errorf("add partition %d: %w", p.Index, errno), l.Close())
		}
	}
	return l, nil
}

func configureLoop(image *os.File) (loop, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return loop{}, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_PARTSCAN}}
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return loop{}, err
		}
		f, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return loop{}, err
		}
		if err = unix.IoctlLoopConfigure(int(f.Fd()), &config); err == nil {
			return loop{f}, nil
		}
		// EBUSY says that another test was faster.
		if closeErr := f.Close(); !errors.Is(err, unix.EBUSY) {
			return loop{}, errors.Join(err, closeErr)
		}
	}
}

func (l loop) sysfs() string { return "/sys/block/" + filepath.Base(l.Name()) }

// devices describes the disk and its partitions under another name.
func (l loop) devices(name string) ([]device, error) {
	partitions, err := filepath.Glob(l.sysfs() + "/loop*p*")
	if err != nil {
		return nil, err
	}
	var devices []device
	for _, dir := range append([]string{l.sysfs()}, partitions...) {
		d := device{Sysfs: name, Attributes: map[string]string{}}
		for _, attribute := range []string{"dev", "size", "start", "partition"} {
			if value, err := os.ReadFile(filepath.Join(dir, attribute)); err == nil {
				d.Attributes[attribute] = string(value)
			}
		}
		if number, ok := d.Attributes["partition"]; ok {
			d.Sysfs += "/" + name + strings.TrimSpace(number)
		}
		if _, err := fmt.Sscanf(d.Attributes["dev"], "%d:%d", &d.Major, &d.Minor); err != nil {
			return nil, fmt.Errorf("%s/dev: %w", dir, err)
		}
		devices = append(devices, d)
	}
	return devices, nil
}

// sectorsWritten counts on from the device's earlier users.
func (l loop) sectorsWritten() (sectors int, err error) {
	stat, err := os.ReadFile(l.sysfs() + "/stat")
	if err == nil {
		_, err = fmt.Sscan(strings.Fields(string(stat))[6], &sectors)
	}
	return sectors, err
}
