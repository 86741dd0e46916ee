package data

import "github.com/osupgrade/osupgrade/pkg/partition"

// Layer is one block device of the stack. Each but the lowest wraps the Layer below it.
type Layer interface {
	// Open makes the device available, as by assembling a mirror or unlocking it.
	Open() (path string, size int64, err error)
	// Grow extends the layers below it, and then this one, to the end of the disk.
	Grow() error
	// Close undoes Open, for this layer and those below it.
	Close() error
}

// stack gives the top layer of a disk's data, which holds the filesystem. This is
// the only function that knows which layers there are.
func stack(disk *partition.Disk) Layer { return plainPartition{disk} }

// plainPartition is the lowest layer: the partition "data".
type plainPartition struct{ disk *partition.Disk }

func (p plainPartition) Open() (string, int64, error) { return p.disk.Device(partition.Data).Open() }
func (p plainPartition) Grow() error                  { return p.disk.GrowData() }

// Close has nothing to do, since the disk owns the partition's device.
func (plainPartition) Close() error { return nil }
