package cli_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

var upgrades = flag.Int("upgrades", 8, "how many upgrades the ageing test makes")

func used(t *testing.T, d *rig.Disk, name partition.Name) (bytes int64) {
	d.Mount(name, func(dir string) {
		var st syscall.Statfs_t
		testenv.Check(t, syscall.Statfs(dir, &st))
		bytes = int64(st.Blocks-st.Bfree) * st.Bsize
	})
	return bytes
}

func TestPoolKeepsItsGoodDeployments(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.Snapshots)
	for _, version := range []string{"2", "3", "4"} {
		d.Advance(release(t, version))
	}
	d.WantState("*4:good 3:good 2:good")
	d.Want(3, "upgrade", testimage.OS("5").Without("usr/lib/systemd/systemd").Layout(t))
	d.Mount(partition.Pool, func(dir string) {
		if top, kept := names(t, dir), names(t, dir+"/deployments"); len(top) != 1 || !slices.Equal(kept, []string{"2", "3", "4"}) {
			t.Errorf("the pool has %v and %v", top, kept)
		}
		if err := os.WriteFile(dir+"/deployments/4/x", nil, 0o644); err == nil {
			t.Error("a deployment is writable")
		}
	})
	d.Mount(partition.Data, func(dir string) {
		if top, kept := names(t, dir), names(t, dir+"/deployments"); slices.Contains(top, "spool") || !slices.Equal(kept, []string{"2", "3", "4"}) {
			t.Errorf("data has %v, and /etc for %v", top, kept)
		}
	})

	d.Expect(1, "error/no-rollback-target", "rollback", "--to", "1")
	d.Expect(0, "rolled-back/rolled-back", "rollback", "--to", "2")
	d.Expect(0, "unchanged/already-rolled-back", "rollback", "--to", "2")
	d.WantState("4:failed:rolled-back 3:good *2:good")
	// Neither the default nor the newest good one is ever taken.
	d.Want(0, "prune", "--keep", "1")
	d.WantState("3:good *2:good")
}

func TestKeepIsConfigurable(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.Snapshots, "--etc", tree(t, "osupgrade/config.yaml", "keep: 2\n"))
	d.Advance(release(t, "2"))
	d.Want(0, "upgrade", release(t, "3"))
	d.WantState("*3:trial 2:good 1:good")
	d.Want(0, "confirm")
	d.WantState("*3:good 2:good")
}

func TestUpgradeCostsWhatChanged(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		registry := testimage.StartRegistry(t)
		big, top := file{Path: "usr/big", Data: testimage.Noise(1, 24<<20)}, file{Path: "usr/top", Data: testimage.Noise(2, 1<<20)}
		v1 := testimage.OS("1", big)
		d := rig.Install(t, registry.Push(t, "os:1", v1), layout, "--tls-verify=false")
		cost := d.Advance(registry.Push(t, "os:2", v1.With(testimage.OSRelease("2"), top))).Bytes
		if cost.Fetched > 2<<20 || cost.Reused < 24<<20 {
			t.Errorf("a change of 1 MiB cost %+v", cost)
		}
		if layout == api.Snapshots {
			// A rebuilt layer is fetched again, but neither it nor our binary is written again.
			before := used(t, d, partition.Pool)
			d.Advance(registry.Push(t, "os:3", testimage.OS("3", top, big)))
			if grown := used(t, d, partition.Pool) - before; grown > 2<<20 {
				t.Errorf("the pool grew by %d bytes", grown)
			}
		}
		d.Run("verify").Want(t, 0)
	})
}

// footprint is what a node's partitions hold.
type footprint struct {
	bytes int64
	paths []string // with # for each number, such as a deployment's id or a digest
}

var number = regexp.MustCompile(`[0-9a-f]*[0-9][0-9a-f]*`)

func footprintOf(t *testing.T, d *rig.Disk, layout api.Layout) (f footprint) {
	for _, name := range []partition.Name{partition.Boot, partition.Data, either(layout, partition.RootA, partition.Pool)} {
		f.bytes += used(t, d, name)
		d.Mount(name, func(dir string) {
			testenv.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
				f.paths = append(f.paths, string(name)+"/"+number.ReplaceAllString(path, "#"))
				return err
			}))
		})
	}
	return f
}

// addedSince lists the paths that occur more often than before.
func (f footprint) addedSince(before footprint) (added []string) {
	counts := map[string]int{}
	for _, path := range before.paths {
		counts[path]++
	}
	for _, path := range f.paths {
		if counts[path]--; counts[path] < 0 {
			added = append(added, path)
		}
	}
	return added
}

const maxEvents = 100

// fillHistory gives a new node as many events as an old one keeps.
func fillHistory(t *testing.T, d *rig.Disk) {
	var records map[string]any
	testenv.Check(t, json.Unmarshal([]byte(d.Read(partition.Boot, "records/state.json")), &records))
	records["history"] = slices.Repeat(records["history"].([]any)[:1], maxEvents)
	filled, err := json.Marshal(records)
	testenv.Check(t, err)
	d.Write(partition.Boot, "records/state.json", string(filled))
}

// A few upgrades are enough to show a leak: the history is full from the start, and one more file fails the test.
func TestNodeDoesNotAge(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := rig.Install(t, release(t, "0"), layout)
		fillHistory(t, d)
		var young footprint
		var took []time.Duration
		for i := 1; i <= *upgrades; i++ {
			image := release(t, fmt.Sprint(i), file{Path: "usr/changes", Data: testimage.Noise(uint64(i), 1<<20)})
			start := time.Now()
			d.Advance(image)
			if took = append(took, time.Since(start)); i == 5 {
				young = footprintOf(t, d, layout)
			}
		}
		old, records := footprintOf(t, d, layout), d.Read(partition.Boot, "records/state.json")
		median := func(five []time.Duration) time.Duration { return slices.Sorted(slices.Values(five))[2] }
		t.Logf("after 5 upgrades: %d KiB, %v each; after %d: %d KiB, %v each, and %d bytes of records",
			young.bytes>>10, median(took[:5]), *upgrades, old.bytes>>10, median(took[len(took)-5:]), len(records))
		if grown, allowed := old.bytes-young.bytes, min(int64(*upgrades-5)*32<<10, 512<<10); grown > allowed {
			t.Errorf("the node has grown by %d bytes, and may grow by %d", grown, allowed)
		}
		if added := old.addedSince(young); len(added) > 0 {
			t.Errorf("the node has more files: %q", added)
		}
		if events := strings.Count(records, `"event"`); events != maxEvents {
			t.Errorf("the history has %d events, want %d", events, maxEvents)
		}
	})
}

// decay changes the first copy of a content on the disk, unknown to the filesystem.
func decay(t *testing.T, d *rig.Disk, content string) {
	f, err := os.OpenFile(d.Path, os.O_RDWR, 0)
	testenv.Check(t, err)
	defer f.Close()
	for offset := int64(0); ; offset += 4096 {
		if offset, err = f.Seek(offset, unix.SEEK_DATA); err != nil {
			t.Fatalf("the content is not on the disk: %v", err)
		}
		block := make([]byte, 64)
		if _, err := f.ReadAt(block, offset); err == nil && string(block) == content[:len(block)] {
			_, err = f.WriteAt([]byte("rot"), offset)
			testenv.Check(t, err)
			return
		}
	}
}

func TestWhenASnapshotIsReadBack(t *testing.T) {
	t.Parallel()
	content, judged := testimage.Noise(1, 100<<10), strings.Repeat("kernel/fs/btrfs/btrfs.ko\n", 300)
	base := testimage.OS("1", shipped, file{Path: "usr/a", Data: content}, file{Path: "usr/lib/modules/" + testimage.KernelVersion + "/modules.builtin", Data: judged})
	first := rig.Install(t, base.Layout(t), api.Snapshots)
	next := func(version string) string { return base.With(testimage.OSRelease(version)).Layout(t) }
	editProof := func(d *rig.Disk, replacement string) {
		proof := regexp.MustCompile(`("stamp": ?"[^"]*",\s*"time": ?")\d+`)
		d.Write(partition.Boot, "records/state.json", proof.ReplaceAllString(d.Read(partition.Boot, "records/state.json"), "${1}"+replacement))
	}
	for what, before := range map[string]func(*rig.Disk){
		"the parent was written to": func(d *rig.Disk) { d.Root(1, func(root string) { d.Poke(root+"/usr/a", 5000, "x") }) },
		"staging reads the file":    func(d *rig.Disk) { decay(t, d, judged) },
		"the proof is old":          func(d *rig.Disk) { editProof(d, "2001"); decay(t, d, content) },
		"the clock has gone back":   func(d *rig.Disk) { editProof(d, "2999"); decay(t, d, content) },
		"a trial has failed": func(d *rig.Disk) {
			d.Advance(next("1.5"))
			d.Want(0, "rollback")
			decay(t, d, content)
		},
		"btrfs has counted an error": func(d *rig.Disk) {
			decay(t, d, content)
			d.Mount(partition.Pool, func(dir string) {
				if _, err := os.ReadFile(dir + "/deployments/1/usr/a"); err == nil {
					t.Error("btrfs did not notice")
				}
				testenv.Check(t, os.Chmod(dir, 0o755)) // the count is saved with the next change
			})
		},
	} {
		d := first.Copy(t)
		before(d)
		if out := d.Run("verify", fmt.Sprint(d.Advance(next("2")).Deployment)); out.Code != 0 {
			t.Errorf("%s, and the damage was handed on: %v", what, out)
		}
	}
	// Otherwise nothing shared is read, over several upgrades, and verify is what finds decay.
	first.Advance(next("2"))
	decay(t, first, content)
	first.Advance(next("3"))
	first.Run("verify", "3").Want(t, 1, "/usr/a", "--reinstall")
}
