package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Partition looks a partition up.
func (d *Disk) Partition(name partition.Name) partition.Partition {
	d.tb.Helper()
	disk, err := partition.Open(d.Path, partition.Look)
	testenv.Check(d.tb, err)
	defer disk.Close()
	p, ok := disk.Find(name)
	if !ok {
		d.tb.Fatalf("there is no partition %s", name)
	}
	return p
}

// Mount mounts a partition in the ordinary way, for as long as do runs.
func (d *Disk) Mount(name partition.Name, do func(dir string)) {
	d.tb.Helper()
	testenv.Check(d.tb, d.TryMount(d.Partition(name), do))
}

// TryMount is Mount for a partition that may be damaged.
func (d *Disk) TryMount(p partition.Partition, do func(dir string)) error {
	d.tb.Helper()
	dir := d.tb.TempDir()
	if out, err := exec.Command("mount", "-o", fmt.Sprintf("loop,noatime,offset=%d,sizelimit=%d", p.Start, p.Size), d.Path, dir).CombinedOutput(); err != nil {
		return fmt.Errorf("mount %s: %w: %s", p.Name, err, out)
	}
	defer d.unmount(func() error { return syscall.Unmount(dir, 0) })
	do(dir)
	return nil
}

// unmount tries again, since a child of another test may hold a descriptor until its exec.
func (d *Disk) unmount(try func() error) {
	for start := time.Now(); try() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			d.tb.Fatalf("%s stays mounted: %v", d.Path, try())
		}
	}
}

// Root gives do a deployment's tree, writable even if it is a snapshot.
func (d *Disk) Root(id int, do func(root string)) {
	d.tb.Helper()
	place := d.Status().Find(id).Place
	if !strings.Contains(place, "/") {
		d.Mount(partition.Name(place), do)
		return
	}
	d.Mount(partition.Pool, func(dir string) {
		root := filepath.Join(dir, place)
		testenv.Run(d.tb, "btrfs", "property", "set", "-ts", root, "ro", "false")
		defer testenv.Run(d.tb, "btrfs", "property", "set", "-ts", root, "ro", "true")
		do(root)
	})
}

// Write puts a file on a partition.
func (d *Disk) Write(name partition.Name, path, content string) {
	d.tb.Helper()
	d.Mount(name, func(dir string) {
		path := filepath.Join(dir, path)
		testenv.Check(d.tb, os.MkdirAll(filepath.Dir(path), 0o755))
		testenv.Check(d.tb, os.WriteFile(path, []byte(content), 0o644))
	})
}

// Read gives a file from a partition.
func (d *Disk) Read(name partition.Name, path string) (content string) {
	d.tb.Helper()
	d.Mount(name, func(dir string) {
		data, err := os.ReadFile(filepath.Join(dir, path))
		testenv.Check(d.tb, err)
		content = string(data)
	})
	return content
}

// Remove deletes paths from a partition.
func (d *Disk) Remove(name partition.Name, paths ...string) {
	d.tb.Helper()
	d.Mount(name, func(dir string) {
		for _, path := range paths {
			testenv.Check(d.tb, os.RemoveAll(filepath.Join(dir, path)))
		}
	})
}

// Overwrite writes raw bytes at the start of a partition.
func (d *Disk) Overwrite(name partition.Name, content string) {
	d.tb.Helper()
	d.Poke(d.Path, d.Partition(name).Start, content)
}

// Poke changes bytes of a file in place.
func (d *Disk) Poke(path string, at int64, content string) {
	d.tb.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	testenv.Check(d.tb, err)
	_, err = f.WriteAt([]byte(content), at)
	testenv.Check(d.tb, err)
	testenv.Check(d.tb, f.Close())
}

// SetEnv changes grubenv with GRUB's own tool.
func (d *Disk) SetEnv(assignments ...string) {
	d.tb.Helper()
	d.Mount(partition.Boot, func(dir string) {
		testenv.Run(d.tb, "grub-editenv", append([]string{dir + "/grub/grubenv", "set"}, assignments...)...)
	})
}
