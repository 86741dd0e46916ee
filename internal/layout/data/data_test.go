package data

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// withHeader is a layer that, like LUKS, keeps the start of the partition for itself.
type withHeader struct {
	disk *partition.Disk
	loop *os.File
}

const headerSize = 16 << 20

func (l *withHeader) Open() (_ string, _ int64, err error) {
	p, _ := l.disk.Find(partition.Data)
	if l.loop == nil {
		if l.loop, err = blockdev.Loop(l.disk.File(), p.Start+headerSize, p.Size-headerSize, l.disk.SectorSize()); err != nil {
			return "", 0, err
		}
	}
	return l.loop.Name(), p.Size - headerSize, nil
}

func (l *withHeader) Grow() error  { return l.disk.GrowData() }
func (l *withHeader) Close() error { return l.loop.Close() }

func TestTheFilesystemIsOnlyOnTheTopLayer(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.Need(t, "mke2fs", "e2fsck")
	path := filepath.Join(t.TempDir(), "disk.img")
	testenv.Check(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 2<<30)))
	disk, err := partition.Open(path, partition.Offline)
	testenv.Check(t, err)
	defer disk.Close()
	testenv.Check(t, disk.Create(partition.Plan{}))

	v := onLayer(disk, &withHeader{disk: disk}, true)
	defer func() { testenv.Check(t, v.Close()) }()
	testenv.Check(t, v.Format(t.Context()))
	dir, err := v.Open()
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(filepath.Join(string(dir), "file"), []byte("mine"), 0o600))
	testenv.Check(t, v.Mend(t.Context(), layout.KeepFiles))
	dir, err = v.Open()
	testenv.Check(t, err)
	if content, err := os.ReadFile(filepath.Join(string(dir), "file")); string(content) != "mine" {
		t.Errorf("after a repair the file holds %q: %v", content, err)
	}

	header := make([]byte, headerSize)
	_, err = disk.Bytes(partition.Data).ReadAt(header, 0)
	if err != nil || bytes.Count(header, []byte{0}) != headerSize {
		t.Errorf("something wrote to the partition past the top layer: %v", err)
	}
}
