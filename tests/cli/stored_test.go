package cli_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

var store = flag.String("store", "", "add what $OSUPGRADE_BIN writes to testdata/stored, under this `name`")

const stored = "testdata/stored"

// The disks in testdata are never rewritten: a release that stores something new adds its own.
func TestStoredDisksOpenWhole(t *testing.T) {
	testenv.Need(t, "zstd")
	if *store != "" {
		storeDisks(t, filepath.Join(stored, *store))
	}
	for _, name := range names(t, stored) {
		t.Run(name, func(t *testing.T) {
			onBothLayouts(t, func(t *testing.T, layout api.Layout) { openStored(t, filepath.Join(stored, name), layout) })
		})
	}
}

func openStored(t *testing.T, dir string, layout api.Layout) {
	d, base := rig.NewDisk(t), filepath.Join(dir, string(layout))
	testenv.Run(t, "zstd", "-q", "-d", "--sparse", base+".img.zst", "-o", d.Path)
	// The disk was stored without GRUB's code, which is a fault that it did not have.
	putBootCodeBack(t, d)
	for _, command := range []string{"status", "history"} {
		now := flatten(d.Run(command, "--json").Want(t, 0).Stdout)
		for path, then := range flatten(read(t, base+"."+command+".json")) {
			if now[path] != then {
				t.Errorf("%s%s was %s, and is %q", command, path, then, now[path])
			}
		}
	}
	d.Run("verify").Want(t, 0)
	d.Expect(5, "refused/failed-before", "upgrade", "oci-archive:"+dir+"/quarantined.tar")
	d.Expect(0, "confirmed/confirmed", "confirm")

	next := d.Advance("oci-archive:" + dir + "/next.tar")
	if next.Bytes.Reused == 0 || !slices.Equal(d.Status().Find(next.Deployment).KernelArgs, []string{"console=ttyS0"}) {
		t.Errorf("the stored listings or settings were not used: %+v, %+v", next.Bytes, d.Status())
	}
	d.Run("verify").Want(t, 0)
	d.Want(0, "rollback")
	if s, motd := d.Status(), d.Read(partition.Data, "deployments/4/etc/motd"); s.Next != 4 || motd != "seeded" {
		t.Errorf("after the rollback /etc/motd has %q, and the node %+v", motd, s)
	}
}

// putBootCodeBack leaves every filesystem but the ESP as it was stored.
func putBootCodeBack(t *testing.T, d *rig.Disk) {
	loader, err := bootloader.Build(t.Context(), runtime.GOARCH)
	testenv.Check(t, err)
	disk, err := partition.Open(d.Path, partition.Offline)
	testenv.Check(t, err)
	defer disk.Close()
	testenv.Check(t, loader.Install(disk))
}

// flatten gives each value of a JSON document by its path, so that later releases may add members.
func flatten(document string) map[string]string {
	var members map[string]json.RawMessage
	var items []json.RawMessage
	if json.Unmarshal([]byte(document), &items) == nil && items != nil {
		members = map[string]json.RawMessage{"length": json.RawMessage(strconv.Itoa(len(items)))}
		for i, item := range items {
			members[strconv.Itoa(i)] = item
		}
	} else if json.Unmarshal([]byte(document), &members) != nil || members == nil {
		return map[string]string{"": document}
	}
	values := map[string]string{}
	for name, member := range members {
		for path, value := range flatten(string(member)) {
			values["."+name+path] = value
		}
	}
	return values
}

// storeDisks leaves nodes with a history, a quarantine, a refusal and an armed trial.
func storeDisks(t *testing.T, dir string) {
	testenv.Check(t, os.Mkdir(dir, 0o755))
	registry := testimage.StartRegistry(t)
	conf := fmt.Sprintf("[[registry]]\nprefix = \"registry.example\"\nlocation = %q\ninsecure = true\n", registry.Host)
	t.Setenv("CONTAINERS_REGISTRIES_CONF", tree(t, "registries.conf", conf)+"/registries.conf")
	for _, version := range strings.Fields("1 2 3 4 5") {
		registry.Push(t, "os:"+version, testimage.OS(version, shipped))
	}
	registry.Push(t, "os:iso", testimage.ISOCarrier(1<<20))
	const repository = "registry.example/os:"
	rig.Run(t, "export", repository+"3", dir+"/quarantined.tar").Want(t, 0)
	rig.Run(t, "export", repository+"5", dir+"/next.tar").Want(t, 0)

	for _, layout := range []api.Layout{api.AB, api.Snapshots} {
		d := rig.Install(t, repository+"1", layout, "--kernel-arg", "console=ttyS0", "--etc", tree(t, "motd", "seeded"))
		d.Advance(repository + "2")
		d.Advance(repository + "3")
		d.Want(0, "rollback")
		d.Want(3, "upgrade", repository+"iso")
		d.Want(0, "upgrade", repository+"4")
		base := filepath.Join(dir, string(layout))
		for _, command := range []string{"status", "history"} {
			testenv.Check(t, os.WriteFile(base+"."+command+".json", []byte(d.Run(command, "--json").Want(t, 0).Stdout), 0o644))
		}
		// GRUB's code is not ours to store, and the boot partition may have copies of it.
		d.Mount(partition.Boot, func(dir string) {
			testenv.Run(t, "sh", "-ec", `rm -f "$0/grub/bios.img" "$0/grub/esp.zip"; sync -f "$0"; fstrim "$0"`, dir)
		})
		const mbrCode = 440
		d.Poke(d.Path, 0, string(make([]byte, mbrCode)))
		for _, name := range []partition.Name{partition.BIOS, partition.ESP} {
			d.Overwrite(name, string(make([]byte, d.Partition(name).Size)))
		}
		testenv.Run(t, "zstd", "-q", "-19", d.Path, "-o", base+".img.zst")
	}
}
