package sysfs_test

import (
	"os"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestADiskWithAPartitionInAnArray(t *testing.T) {
	root, err := sysfs.Dir(t.TempDir()).Resolve()
	testenv.Check(t, err)
	disk, array := root.Join("cciss!c0d0"), root.Join("md0")
	part := disk.Join("cciss!c0d0p1")
	for _, dir := range []sysfs.Dir{disk.Join("queue"), part.Join("holders"), array} {
		testenv.Check(t, os.MkdirAll(string(dir), 0o755))
	}
	testenv.Check(t, os.WriteFile(string(part.Join("partition")), []byte("1\n"), 0o644))
	testenv.Check(t, os.Symlink("../../../md0", string(part.Join("holders/md0"))))
	testenv.Check(t, os.Symlink("../../../gone", string(part.Join("holders/gone"))))

	if got := disk.Partitions(); !slices.Equal(got, []sysfs.Dir{part}) || !part.IsPartition() || disk.IsPartition() {
		t.Errorf("the partitions are %q", got)
	}
	if got := part.Holders(); !slices.Equal(got, []sysfs.Dir{array}) {
		t.Errorf("the holders are %q", got)
	}
	if got := part.Node(); got != "/dev/cciss/c0d0p1" {
		t.Errorf("the node is %s", got)
	}
	if part.Read("partition") != "1" || part.Read("absent") != "" {
		t.Error("an attribute is read without its newline, and an absent one is empty")
	}
}
