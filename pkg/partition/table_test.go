package partition

import (
	"bytes"
	"errors"
	"hash/crc32"
	"os"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestAnUnreadableDiskIsNeitherForeignNorEmpty(t *testing.T) {
	// This is a regular file, whose first page cannot be read.
	mem, err := os.Open("/proc/self/mem")
	testenv.Check(t, err)
	defer mem.Close()
	d := &Disk{file: mem, sector: 512, size: gib}
	_, emptyErr := d.Empty()
	for name, err := range map[string]error{"loadTable": d.loadTable(), "Installed": d.Installed(), "Empty": emptyErr, "RepairTable": d.RepairTable()} {
		if !errors.Is(err, unix.EIO) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

// FuzzRepairTable changes the primary header and keeps its checksums right.
// Whatever it then says, mending must not fail to finish, or change the disk's size.
func FuzzRepairTable(f *testing.F) {
	const size = 128 << 10
	f.Add(uint8(0), []byte("gone"))
	f.Add(uint8(headerOther), []byte{100, 0})
	f.Add(uint8(headerOther), bytes.Repeat([]byte{0xff}, 8))
	f.Add(uint8(headerCount), []byte{0})
	f.Fuzz(func(t *testing.T, at uint8, change []byte) {
		file, err := os.Create(t.TempDir() + "/disk")
		testenv.Check(t, err)
		defer file.Close()
		table := gpt.Table{ProtectiveMBR: true, Partitions: []*gpt.Partition{{Index: 1, Type: gpt.LinuxFilesystem, Start: 40, End: 200}}}
		testenv.Check(t, table.Write(file, size))
		d := &Disk{file: file, sector: 512, size: size}
		c, err := d.readCopy(1)
		testenv.Check(t, err)
		copy(c.header[at:], change)
		count := min(int(le.Uint32(c.header[headerCount:])), 128)
		le.PutUint32(c.header[headerEntriesCRC:], crc32.ChecksumIEEE(c.entries[:count*entrySize]))
		le.PutUint32(c.header[headerCRC:], headerChecksum(c.header))
		testenv.Check(t, d.writeAt(c.header, 512))

		if d.loadTable() != nil || d.RepairTable() != nil {
			return
		}
		faults, err := d.TableFaults()
		if info, _ := file.Stat(); len(faults) > 0 || err != nil || info.Size() != size {
			t.Errorf("after mending: %v, %v, and %d bytes", faults, err, info.Size())
		}
	})
}
