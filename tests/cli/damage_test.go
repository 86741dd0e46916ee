package cli_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

var zeroes = string(make([]byte, 4096))

// edited has two good deployments, and a file that only the newer one's /etc has.
func edited(t *testing.T, layout api.Layout) *rig.Disk {
	d := rig.Install(t, release(t, "1", shipped), layout)
	d.Advance(release(t, "2", shipped))
	d.Write(partition.Data, "deployments/2/etc/edit", "mine")
	return d
}

func rot(d *rig.Disk, id int, name string) {
	d.Root(id, func(root string) { d.Poke(root+"/"+name, 40, "rot") })
}

func TestTheDamagedDeploymentGoes(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		whole := edited(t, layout)
		for name, next := range map[string]int{".osupgrade/initrd": 1, ".osupgrade/osupgrade": 2, "usr/lib/systemd/systemd": 2} {
			decayed := whole.Copy(t)
			rot(decayed, 2, name)
			decayed.Run("doctor").Want(t, 1, "FAULT system 2 (deployment 2) would not boot")
			if got := decayed.Status().Next; got != next {
				t.Errorf("with a damaged %s, status says that %d boots", name, got)
			}
			for version, args := range map[string][]string{"3": {"upgrade", release(t, "3", shipped)}, "2": {"upgrade", "--reinstall"}} {
				d := decayed.Copy(t)
				r := d.Expect(0, "armed/armed", args...)
				d.WantState("*3:trial 1:good")
				if edit := d.Read(partition.Data, "deployments/3/etc/edit"); r.Version != version || edit != "mine" {
					t.Errorf("%v gave version %s, with %q in /etc", args, r.Version, edit)
				}
			}
			d := decayed.Copy(t)
			d.Expect(0, "pruned/pruned", "prune", "--keep", "1")
			d.WantState("*1:good")
			decayed.Run("repair").Want(t, 0, "made 1 (deployment 1) the default")
			decayed.WantState("2:good *1:good")
		}
	})
}

func TestTheLastThatLoadsStaysThoughItIsNotGood(t *testing.T) {
	t.Parallel()
	d := edited(t, api.AB)
	d.Want(0, "rollback")
	rot(d, 1, ".osupgrade/vmlinuz")
	d.Run("upgrade", release(t, "3")).Want(t, 1, "last system that may boot", "repair --boot 2")
	d.Expect(0, "unchanged/nothing-to-prune", "prune")
	d.WantState("*2:failed:rolled-back 1:good")
}

func TestAnEtcThatNothingClaimsIsSetAside(t *testing.T) {
	t.Parallel()
	for _, lost := range []partition.Name{partition.Boot, partition.RootB} {
		d := edited(t, api.AB)
		d.Overwrite(lost, zeros(32<<20))
		if next := d.Status().Next; next != 1 {
			t.Errorf("without %s, status says that %d boots", lost, next)
		}
		d.Want(0, "repair")
		d.Advance(release(t, "3", shipped))
		d.Advance(release(t, "4", shipped))
		d.Run("status").Want(t, 0, "Set aside: the /etc of deployment 2, in set-aside/2/etc")
		d.Run("doctor").Want(t, 0, "repair --use-etc 2")

		d.Expect(2, "error/no-such-etc", "repair", "--use-etc", "../deployments/3")
		d.Expect(0, "repaired/repaired", "repair", "--use-etc", "2")
		if edit, aside := d.Read(partition.Data, "deployments/4/etc/edit"), d.Status().SetAside; edit != "mine" || len(aside) != 1 || aside[0].Name != "4" {
			t.Errorf("/etc has %q, and set aside are %v", edit, aside)
		}
		d.Expect(0, "pruned/pruned", "prune", "--drop-etc", "4")
		if aside := d.Status().SetAside; len(aside) > 0 {
			t.Errorf("still set aside: %v", aside)
		}
	}
}

func TestStatusAndDoctorSeeADamagedTrial(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", shipped), api.AB)
	v2 := release(t, "2", shipped)
	d.Want(0, "upgrade", v2)
	d.Run("doctor").Want(t, 0, "GRUB tries 2 (deployment 2), and falls back to 1 (deployment 1)")
	d.Overwrite(partition.RootB, zeroes)
	d.WantState("2:trial *1:good")
	d.Run("doctor").Want(t, 1, "FAULT next-boot GRUB starts 1 (deployment 1)")
	d.Expect(0, "armed/armed", "upgrade", v2)
	d.WantState("*3:trial 1:good")
}

func TestRepairOnAFullHostFormatsNothing(t *testing.T) {
	t.Parallel()
	d, host := edited(t, api.AB), t.TempDir()
	testenv.Run(t, "mount", "-t", "tmpfs", "-o", "size=64M", "tmpfs", host)
	defer testenv.Run(t, "umount", host)
	testenv.Run(t, "cp", "--sparse=always", d.Path, host+"/disk.img")
	fill(t, host)
	rig.Run(t, "repair", "--disk", host+"/disk.img").Want(t, 1, "no space left", "nothing is removed")
	testenv.Run(t, "cp", "--sparse=always", host+"/disk.img", d.Path)
	d.WantState("*2:good 1:good")
	d.Run("history").Want(t, 0, "installed", "confirmed")
}

func TestWhatCannotBeReadStopsACommand(t *testing.T) {
	t.Parallel()
	d, v3 := edited(t, api.AB), release(t, "3", shipped)
	for _, name := range []partition.Name{partition.Boot, partition.RootA, partition.RootB} {
		p := d.Partition(name)
		d.Failing(rig.Failure{Start: p.Start, Size: p.Size, Read: syscall.EIO}, func(d *rig.Disk) {
			for _, args := range [][]string{{"upgrade", v3}, {"prune", "--keep", "1"}, {"repair"}} {
				d.Expect(1, "error/io-error", args...)
			}
		})
		d.WantState("*2:good 1:good")
		d.Run("doctor").Want(t, 0)
	}
}

func TestANodeThatAskedForSignaturesStillDoes(t *testing.T) {
	t.Parallel()
	registry, key := testimage.StartRegistry(t), testsign.NewKey(t)
	v1, v2 := registry.Push(t, "os:1", testimage.OS("1", shipped)), registry.Push(t, "os:2", testimage.OS("2", shipped))
	unsigned := registry.Push(t, "os:3", testimage.OS("3", shipped))
	key.Sign(t, v1, testsign.Bundle)
	key.Sign(t, v2, testsign.Bundle)
	d := rig.Install(t, v1, api.AB, "--tls-verify=false", "--key", key.Public)
	d.Overwrite(partition.Data, testimage.Noise(1, 1<<20))
	d.Write(partition.Boot, "records/rescue.json", "{")

	spared := d.Copy(t)
	spared.Want(0, "repair", "--format-data", "--yes")
	spared.Expect(3, "refused/no-signature", "upgrade", unsigned)
	spared.Expect(0, "armed/armed", "upgrade", v2)

	d.Write(partition.Boot, "records/rescue.json.spare", "{")
	d.Want(0, "repair", "--format-data", "--yes")
	d.Expect(3, "refused/trust-lost", "upgrade", unsigned, "--tls-verify=false")
	d.Run("doctor").Want(t, 1, "FAULT trust", "zz-settings-lost.yaml")
	d.Expect(0, "armed/armed", "upgrade", v2, "--tls-verify=false", "--key", key.Public)
}

func TestTrustSettingsThatE2fsckOrphansAreNotAbsent(t *testing.T) {
	t.Parallel()
	registry, key := testimage.StartRegistry(t), testsign.NewKey(t)
	v1 := registry.Push(t, "os:1", testimage.OS("1", shipped))
	key.Sign(t, v1, testsign.Bundle)
	d := rig.Install(t, v1, api.AB, "--tls-verify=false", "--key", key.Public)
	testenv.Run(t, "debugfs", "-w", "-R", "unlink deployments/1/etc/osupgrade", fmt.Sprintf("%s?offset=%d", d.Path, d.Partition(partition.Data).Start))
	d.Run("repair", "--data").Want(t, 0, "lost+found")
	d.Expect(3, "refused/trust-lost", "upgrade", release(t, "2"))
}

func TestAPoolMakesRoomOldestFirst(t *testing.T) {
	t.Parallel()
	large := func(version string, size int) string {
		return testimage.Image{Zstd: true, Layers: testimage.OS(version, shipped, file{Path: "usr/big", Data: strings.Repeat(version, size<<20)}).Layers}.Layout(t)
	}
	d := rig.Install(t, large("1", 48), api.Snapshots, "--slot-size", "128M")
	d.Advance(large("2", 48))
	d.Advance(large("3", 48))
	d.WantState("*3:good 2:good 1:good")
	d.Expect(1, "error/no-space", "upgrade", large("4", 210))
	d.WantState("*3:good 2:good 1:good")
	d.Expect(0, "armed/armed", "upgrade", large("4", 48))
	d.WantState("*4:trial 3:good 2:good")
	d.Mount(partition.Data, func(dir string) {
		if _, err := os.Stat(dir + "/set-aside"); err == nil {
			t.Error("an /etc that was carried on is set aside")
		}
	})
}
