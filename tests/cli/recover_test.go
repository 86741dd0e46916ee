package cli_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func twoGood(t *testing.T, layout api.Layout, args ...string) *rig.Disk {
	d := rig.Install(t, release(t, "1"), layout, args...)
	d.Advance(release(t, "2"))
	return d
}

// fill writes to dir until not even a small file fits.
func fill(t *testing.T, dir string) {
	for i, size := 0, int64(1<<30); size >= 1024; i++ {
		f, err := os.Create(fmt.Sprintf("%s/filler%d", dir, i))
		if errors.Is(err, syscall.ENOSPC) {
			return
		}
		testenv.Check(t, err)
		if syscall.Fallocate(int(f.Fd()), 0, 0, size) != nil {
			size /= 4
		}
		testenv.Check(t, f.Close())
	}
}

func TestVerifyAndReinstall(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		registry := testimage.StartRegistry(t)
		content := testimage.Noise(1, 100<<10)
		name := registry.Push(t, "os:stable", testimage.OS("1", file{Path: "usr/a", Data: content}, file{Path: "usr/b"}))
		d := rig.Install(t, name, layout, "--tls-verify=false")
		d.Root(1, func(root string) {
			d.Poke(root+"/usr/a", 5000, "rot")
			testenv.Check(t, errors.Join(os.Remove(root+"/usr/b"), os.WriteFile(root+"/usr/c", nil, 0o644)))
		})
		d.Run("verify").Want(t, 1, "changed /usr/a", "missing /usr/b", "extra /usr/c", "--reinstall")

		// The same image, although its tag has moved on.
		registry.Push(t, "os:stable", testimage.OS("2"))
		if r := d.Expect(0, "armed/armed", "upgrade", "--reinstall"); r.Version != "1" {
			t.Errorf("reinstalled %+v", r)
		}
		d.Run("verify", "2").Want(t, 0)
		d.Root(2, func(root string) {
			if read(t, root+"/usr/a") != content {
				t.Error("the damage was copied")
			}
		})
	})
}

func TestNoRollbackOntoADamagedSystem(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := twoGood(t, layout)
		d.Root(1, func(root string) { d.Poke(root+"/.osupgrade/vmlinuz", 2000, "rot") })
		d.Expect(1, "error/damaged", "rollback")
		d.Run("doctor").Want(t, 1, "FAULT fallback", "vmlinuz", "remedy")
		d.WantState("*2:good 1:good")
	})
}

func TestRepairRebuildsTheBootPartition(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		whole := twoGood(t, layout)
		whole.Expect(0, "unchanged/nothing-to-repair", "repair")
		for name, c := range map[string]struct {
			damage func(*rig.Disk)
			want   string
		}{
			"no grubenv":     {func(d *rig.Disk) { d.Remove(partition.Boot, "grub/grubenv") }, "*2:good 1:good"},
			"random grubenv": {func(d *rig.Disk) { d.Write(partition.Boot, "grub/grubenv", testimage.Noise(1, 1024)) }, "*2:good 1:good"},
			"no grub":        {func(d *rig.Disk) { d.Remove(partition.Boot, "grub") }, "*2:good 1:good"},
			"cut records":    {func(d *rig.Disk) { d.Write(partition.Boot, "records/state.json", `{"format":1,"dep`) }, "*2:good 1:good"},
			// Nothing is left to say that the newer one ever booted.
			"no filesystem": {func(d *rig.Disk) { d.Overwrite(partition.Boot, strings.Repeat("\x00", 32<<20)) }, "2:staged *1:good"},
		} {
			t.Run(name, func(t *testing.T) {
				d := whole.Copy(t)
				c.damage(d)
				d.Run("doctor").Want(t, 1, "FAULT", "remedy: osupgrade repair")
				d.Expect(0, "repaired/repaired", "repair")
				d.WantState(c.want)
				d.Run("doctor").Want(t, 0)
			})
		}
	})
}

func TestRepairChoosesWhatBootsAndRefreshesGRUB(t *testing.T) {
	t.Parallel()
	d := twoGood(t, api.AB)
	d.Want(0, "repair", "--boot", "1")
	d.WantState("2:good *1:good")
	d.Want(0, "repair", "--boot", "2")
	d.Want(0, "rollback")
	d.Want(0, "repair", "--boot", "2")
	d.WantState("*2:trial 1:good")
	d.Want(2, "repair", "--boot", "9")

	d.Overwrite(partition.ESP, testimage.Noise(1, 1<<20))
	d.Poke(d.Path, 0, strings.Repeat("\x00", 440))
	d.Run("doctor").Want(t, 1, "ESP", "MBR", "remedy: osupgrade repair")
	d.Want(0, "repair", "--bootloader")
	d.Run("doctor").Want(t, 0)
}

func TestStatusAndRollbackOnFullPartitions(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := twoGood(t, layout)
		d.Mount(partition.Data, func(dir string) { fill(t, dir) })
		d.Mount(partition.Boot, func(dir string) { fill(t, dir) })
		if layout == api.Snapshots {
			d.Mount(partition.Pool, func(dir string) { fill(t, dir) })
		}
		d.Run("doctor").Want(t, 1, "data partition is full")
		d.Expect(0, "rolled-back/rolled-back", "rollback")
		d.WantState("2:failed:rolled-back *1:good")
		d.Expect(0, "pruned/pruned", "prune")
		d.WantState("*1:good")
	})
}

func TestStatusTellsOfARollbackThatWasCutShort(t *testing.T) {
	t.Parallel()
	d := twoGood(t, api.AB)
	before := d.Read(partition.Boot, "grub/grubenv")
	d.Want(0, "rollback")
	d.Write(partition.Boot, "grub/grubenv", before)
	d.WantState("*2:failed:rolled-back 1:good")
	d.Run("status").Want(t, 0, "GRUB still starts", "osupgrade repair")
	d.Want(0, "repair")
	d.WantState("2:failed:rolled-back *1:good")
}

func TestFullDataCostsNoSlotAndArmsNothing(t *testing.T) {
	t.Parallel()
	d, v3 := twoGood(t, api.AB), release(t, "3")
	staged := d.Copy(t)
	staged.Want(0, "upgrade", "--stage-only", v3)
	for d, want := range map[*rig.Disk]string{d: "*2:good 1:good", staged: "3:staged *2:good"} {
		d.Mount(partition.Data, func(dir string) { fill(t, dir) })
		d.Expect(1, "error/data-full", "upgrade", v3)
		d.WantState(want)
	}
}

func TestLostDataKeepsTheNodesSettings(t *testing.T) {
	t.Parallel()
	d := twoGood(t, api.AB, "--etc", tree(t, "hostname", "node7\n"))
	d.Overwrite(partition.Data, testimage.Noise(1, 1<<20))
	d.Run("status").Want(t, 0, "repair --data")
	d.Expect(1, "error/data-unusable", "upgrade", release(t, "3"))
	d.Expect(0, "rolled-back/rolled-back", "rollback")
	d.Want(2, "repair", "--format-data")
	d.Want(0, "repair", "--format-data", "--yes")
	if name := d.Read(partition.Data, "deployments/1/etc/hostname"); name != "node7\n" {
		t.Errorf("the host name is %q", name)
	}
	d.Run("doctor").Want(t, 0)
}

func TestBadConfigurationBlocksNeitherStatusNorRollback(t *testing.T) {
	t.Parallel()
	d := twoGood(t, api.AB)
	d.Write(partition.Data, "deployments/2/etc/osupgrade/config.yaml", "imag: x\n")
	d.Run("upgrade").Want(t, 2, "config.yaml:1", "image")
	d.Run("status").Want(t, 0, "Fault", "config.yaml:1")
	d.Want(0, "rollback")
}

func TestWhatALaterReleaseWroteIsKept(t *testing.T) {
	t.Parallel()
	d := twoGood(t, api.AB)
	records := d.Read(partition.Boot, "records/state.json")
	d.Write(partition.Boot, "records/state.json", strings.NewReplacer(`"lastId"`, `"later": 1, "lastId"`, `"place"`, `"later": 2, "place"`).Replace(records))
	d.SetEnv("later=3")
	d.Want(0, "rollback")
	after := d.Read(partition.Boot, "records/state.json") + d.Read(partition.Boot, "grub/grubenv")
	if !strings.Contains(after, `"later": 1`) || strings.Count(after, `"later": 2`) != 2 || !strings.Contains(after, "later=3\n") {
		t.Errorf("something was dropped:\n%s", after)
	}

	d.Write(partition.Boot, "records/state.json", `{"format": 2}`)
	d.Expect(1, "error/newer-format", "repair")
	d.Run("status").Want(t, 0, "newer osupgrade")
}
