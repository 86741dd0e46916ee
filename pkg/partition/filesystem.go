package partition

// Device is a block device that can hold a filesystem.
type Device interface {
	// Open gives the device's path and its present size. It may be called any number of times.
	Open() (path string, size int64, err error)
}

type partitionDevice struct {
	disk *Disk
	name Name
}

func (d partitionDevice) Open() (string, int64, error) {
	p, _ := d.disk.Find(d.name)
	path, err := d.disk.device(d.name)
	return path, p.Size, err
}

// Device gives a partition as a block device. That stays open until the disk is closed.
func (d *Disk) Device(name Name) Device { return partitionDevice{d, name} }

// Filesystem is the filesystem that belongs to a partition. It need not exist yet.
type Filesystem struct {
	disk   *Disk
	name   Name
	device Device
}

// Filesystem gives the filesystem that lies directly on a partition.
func (d *Disk) Filesystem(name Name) Filesystem { return d.FilesystemOn(name, d.Device(name)) }

// FilesystemOn gives a partition's filesystem on a device that is stacked on that partition.
func (d *Disk) FilesystemOn(name Name, device Device) Filesystem { return Filesystem{d, name, device} }

// Name is that of the partition.
func (f Filesystem) Name() Name { return f.name }
