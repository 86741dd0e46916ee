package partition

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const ext4ResizeFS = 0x40086610

// GrowData extends the data partition of an Online disk to the end of the disk.
// The next call finishes one that a power cut interrupted.
func (d *Disk) GrowData() error {
	device, err := d.device(Data)
	if err != nil {
		return err
	}
	if err := d.growTable(); err != nil {
		return err
	}
	p, _ := d.Find(Data)
	if err := d.resizeDevice(p); err != nil {
		return fmt.Errorf("resize %s: %w", device, err)
	}
	return nil
}

// Grow extends an ext4 filesystem, which is mounted at dir, to the end of its device.
func (f Filesystem) Grow(dir string) error {
	device, size, err := f.device.Open()
	if err != nil {
		return err
	}
	mounted, err := os.Open(dir)
	if err != nil {
		return err
	}
	blocks := uint64(size / blockSize)
	if err = ioctl(mounted, ext4ResizeFS, &blocks); err != nil {
		err = fmt.Errorf("resize the filesystem on %s: %w", device, err)
	}
	return errors.Join(err, mounted.Close())
}

func (d *Disk) resizeDevice(p Partition) error {
	if isMap(d.sysfs) {
		return resizeMapPartition(d.kernelPartition(p), p.Size)
	}
	blkpg := unix.BlkpgPartition{Start: p.Start, Length: p.Size, Pno: int32(numbers[p.Name])}
	arg := unix.BlkpgIoctlArg{Op: unix.BLKPG_RESIZE_PARTITION, Datalen: int32(unsafe.Sizeof(blkpg)), Data: (*byte)(unsafe.Pointer(&blkpg))}
	return ioctl(d.file, unix.BLKPG, &arg)
}

func (d *Disk) growTable() error {
	// Both copies must be whole before either is rewritten.
	if err := d.RepairTable(); err != nil {
		return err
	}
	data := d.entry(Data)
	end := uint64(d.usableEnd()/d.sector) - 1
	for _, p := range d.table.Partitions {
		if p.Start > data.Start {
			return nil // the owner put something behind it
		}
	}
	if end <= data.End {
		return nil
	}
	data.End, data.Size = end, 0
	d.table.Resize(uint64(d.size))
	d.table.ProtectiveMBR = true
	// The backup is written and flushed first, so one copy is always whole.
	return d.writeTable(d.table)
}

func ioctl[T any](f *os.File, request uintptr, arg *T) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(unsafe.Pointer(arg)))
	runtime.KeepAlive(f)
	if errno != 0 {
		return errno
	}
	return nil
}
