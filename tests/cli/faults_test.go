package cli_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

var faultSteps = flag.Int("steps", 96, "how many commands and faults the test of two faults takes, over both layouts")

const stepsPerLife = 8

// Each life starts with two good deployments, and meets two faults among its
// commands. The node's trust settings and an edit are in the newer one's /etc only.
func TestPromisesHoldUnderTwoFaults(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		w, seed := newWorld(t, layout), testenv.Seed(t)
		for n := range (*faultSteps/2 + stepsPerLife - 1) / stepsPerLife {
			t.Run(strconv.Itoa(n), func(t *testing.T) {
				l := &life{world: w, t: t, Rand: rand.New(rand.NewPCG(seed, uint64(n)<<8+uint64(len(layout)))), disk: w.base.Copy(t), edit: "first", trust: true}
				defer func() {
					if t.Failed() {
						t.Log("after:\n" + strings.Join(l.story, "\n"))
					}
				}()
				l.live()
			})
		}
	})
}

func TestAnUpgradeFromAnOlderEtcKeepsTheLaterTrustSettings(t *testing.T) {
	w := newWorld(t, api.Snapshots)
	w.base.Want(0, "repair", "--boot", "1")
	for _, next := range w.releases[:2] {
		w.base.Advance(next)
		w.base.Want(3, "upgrade", w.forbidden, "--dry-run")
	}
}

func TestTheEtcOfAPrunedParentKeepsItsTrustSettings(t *testing.T) {
	w := newWorld(t, api.Snapshots)
	w.base.Want(0, "upgrade", w.releases[0])
	w.base.Root(2, func(root string) { testenv.Check(t, os.Remove(root+"/.osupgrade/vmlinuz")) })
	w.base.Want(0, "prune", "--keep", "1")
	w.base.Want(3, "upgrade", w.forbidden, "--dry-run")
}

// world is what the lives of one layout share.
type world struct {
	base       *rig.Disk
	partitions map[int]partition.Partition
	table      string // the disk's first sectors
	releases   []string
	forbidden  string
}

func newWorld(t *testing.T, layout api.Layout) *world {
	w := &world{forbidden: release(t, "99", shipped), partitions: map[int]partition.Partition{}}
	var allowed []string
	for version := 3; version < 3+stepsPerLife; version++ {
		name := release(t, strconv.Itoa(version), shipped)
		w.releases = append(w.releases, name)
		allowed = append(allowed, fmt.Sprintf(`%q: [{"type": "insecureAcceptAnything"}]`, strings.Split(name, ":")[1]))
	}
	second := release(t, "2", shipped)
	allowed = append(allowed, fmt.Sprintf(`%q: [{"type": "insecureAcceptAnything"}]`, strings.Split(second, ":")[1]))
	w.base = rig.Install(t, release(t, "1", shipped), layout, "--slot-size", "128M")
	w.base.Advance(second)
	w.base.Write(partition.Data, "deployments/2/etc/containers/policy.json",
		`{"default": [{"type": "reject"}], "transports": {"oci": {`+strings.Join(allowed, ",")+`}}}`)
	w.base.Write(partition.Data, "deployments/2/etc/edit-first", "")
	w.base.Want(0, "repair") // takes the rescue copy, as the agent would
	for number, name := range either(layout,
		[]partition.Name{1: partition.BIOS, partition.ESP, partition.Boot, partition.RootA, partition.RootB, partition.Data},
		[]partition.Name{1: partition.BIOS, partition.ESP, partition.Boot, partition.Pool, 6: partition.Data}) {
		if name != "" {
			w.partitions[number] = w.base.Partition(name)
		}
	}
	w.table = readHead(t, w.base)
	return w
}

const gptSize = 34 * 512

func readHead(t *testing.T, d *rig.Disk) string {
	f, err := os.Open(d.Path)
	testenv.Check(t, err)
	defer f.Close()
	head := make([]byte, gptSize)
	_, err = f.Read(head)
	testenv.Check(t, err)
	return string(head)
}

const bootNumber, dataNumber = 3, 6

type life struct {
	*world
	*rand.Rand
	t     *testing.T
	disk  *rig.Disk
	story []string
	// failing, if set, spoils the next command.
	failing *rig.Failure
	// edit names the last file written to the /etc in use, and trust is set
	// while the node must refuse. Only a request by hand ends either.
	edit  string
	trust bool
	// tables counts the GPTs that were damaged.
	tables int
}

func pick[T any](l *life, choices ...T) T { return choices[l.IntN(len(choices))] }

func (l *life) tell(format string, args ...any) {
	l.story = append(l.story, fmt.Sprintf(format, args...))
}

func (l *life) live() {
	first := l.IntN(3)
	second, view := first+1+l.IntN(3), l.view()
	for step := range stepsPerLife {
		before := view
		if step == first || step == second {
			l.damage(view)
			view = l.view()
		} else {
			l.command(l.releases[step], view)
			view = l.view()
			l.wantASystemLeft(before, view)
		}
		l.wantTheTruth(view)
		l.wantTheNodesState()
	}
}

// view is GRUB's, were the partition table whole.
func (l *life) view() rig.GRUBView {
	defer l.disk.Poke(l.disk.Path, 0, readHead(l.t, l.disk))
	l.disk.Poke(l.disk.Path, 0, l.table)
	return l.disk.GRUBView()
}

// inside does nothing if the partition does not mount.
func (l *life) inside(number int, do func(dir string)) {
	_ = l.disk.TryMount(l.partitions[number], do)
}

func (l *life) damage(view rig.GRUBView) {
	number := pick(l, append(slices.Sorted(maps.Keys(l.partitions)), bootNumber, 4)...)
	p, ids := l.partitions[number], slices.Sorted(maps.Keys(view.Entries))
	switch kind := l.IntN(12); {
	case kind < 3:
		l.tell("zero the head of %s", p.Name)
		l.disk.Poke(l.disk.Path, p.Start, string(make([]byte, 4096)))
	case kind < 4:
		at := pick[int64](l, 512, 2<<30-gptSize+512)
		l.tell("zero the GPT at %d", at)
		l.disk.Poke(l.disk.Path, at, string(make([]byte, gptSize-512)))
		l.tables++
	case kind < 8 && len(ids) > 0:
		id := pick(l, ids...)
		e := view.Entries[id]
		l.inside(e.Partition, func(dir string) {
			if e.Dir != "" {
				testenv.Run(l.t, "btrfs", "property", "set", "-ts", dir+e.Dir, "ro", "false")
			}
			l.spoil(fmt.Sprint("deployment ", id), dir+e.Dir+"/.osupgrade", pick(l, "vmlinuz", "vmlinuz", "initrd", "initrd", "osupgrade", "entry", "checksums", "deployment.json"))
		})
	case kind < 10:
		l.inside(bootNumber, func(dir string) {
			l.spoil("boot", dir, pick(l, "records/state.json", "records/rescue.json", "grub/grubenv", "grub/grubenv.spare", "grub/grub.cfg"))
		})
	case kind < 11:
		if number < bootNumber || strings.HasPrefix(string(p.Name), "root") {
			number = dataNumber
		}
		l.tell("fill %s", l.partitions[number].Name)
		l.inside(number, func(dir string) { fill(l.t, dir) })
	default:
		p = l.partitions[max(number, bootNumber)]
		l.failing = pick(l, &rig.Failure{Start: p.Start, Size: p.Size, Read: syscall.EIO},
			&rig.Failure{Start: p.Start + 64<<10, Size: p.Size - 64<<10, Read: syscall.EIO},
			&rig.Failure{Start: p.Start, Size: p.Size, Write: syscall.EIO}, &rig.Failure{Size: 2 << 30, Write: syscall.ENOSPC})
		l.tell("let %s fail: %+v", p.Name, *l.failing)
	}
}

// spoil may find the file gone, or no room to change it.
func (l *life) spoil(where, dir, name string) {
	path := filepath.Join(dir, name)
	if l.IntN(3) == 0 {
		l.tell("remove %s of %s: %v", name, where, os.Remove(path))
	} else if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		_, err = f.WriteString(testimage.Noise(1, 8))
		l.tell("overwrite %s of %s: %v, %v", name, where, err, f.Close())
	}
}

func (l *life) command(next string, view rig.GRUBView) {
	id := "1"
	if ids := slices.Sorted(maps.Keys(view.Entries)); len(ids) > 0 {
		id = strconv.Itoa(pick(l, ids...))
	}
	args := pick(l,
		[]string{"upgrade", next}, []string{"upgrade", next}, []string{"upgrade", next}, []string{"upgrade", next, "--stage-only"},
		[]string{"upgrade", "--reinstall"}, []string{"confirm"}, []string{"confirm"}, []string{"confirm"}, []string{"rollback"},
		[]string{"prune", "--keep", "1"}, []string{"prune", "--keep", "1"}, []string{"repair"}, []string{"repair"}, []string{"repair", "--boot", id},
		[]string{"repair", "--data"}, []string{"repair", "--format-data", "--yes"})
	var out rig.Output
	run := func(d *rig.Disk) { out = d.Run(append(args, "--json")...) }
	if l.failing != nil {
		l.disk.Failing(*l.failing, run)
		l.failing = nil
	} else {
		run(l.disk)
	}
	r := rig.Decode[api.Result](l.t, out)
	l.tell("%s: exit %d, %s", strings.Join(args, " "), out.Code, r.Message)
	switch {
	case r.Reason == "rolled-back":
		l.edit, l.trust = "", false
	case slices.Contains(args, "--format-data"):
		l.edit = ""
	case r.Outcome == api.Confirmed:
		l.inside(dataNumber, func(dir string) {
			if os.WriteFile(fmt.Sprintf("%s/deployments/%d/etc/edit-%[2]d", dir, r.Deployment), nil, 0o644) == nil {
				l.edit = strconv.Itoa(r.Deployment)
			}
		})
	}
}

// A deployment that the command has only just written is not known to work.
func (l *life) wantASystemLeft(before, after rig.GRUBView) {
	for what, fit := range map[string]func(rig.Entry) bool{
		"loads":                      func(e rig.Entry) bool { return e.Loads },
		"loads and has a whole init": func(e rig.Entry) bool { return e.Loads && e.Init == shipped.Data },
	} {
		had, has := false, false
		for id, e := range before.Entries {
			had, has = had || fit(e), has || fit(e) && fit(after.Entries[id])
		}
		if had && !has {
			l.t.Fatalf("the command took the last deployment that %s", what)
		}
	}
}

func (l *life) wantTheTruth(view rig.GRUBView) {
	out, choice := l.disk.Run("status", "--json"), view.Choice()
	if out.Code != 0 && (choice == 0 || l.tables == 2) {
		return
	}
	status := rig.Decode[api.Status](l.t, out.Want(l.t, 0))
	if choice != 0 && status.Next != choice || !view.Entries[choice].Loads && len(status.Faults) == 0 {
		l.t.Fatalf("GRUB would load deployment %d, and status says:\n%v", choice, l.disk.Run("status"))
	}
}

func (l *life) wantTheNodesState() {
	if out := l.disk.Run("upgrade", l.forbidden, "--dry-run"); l.trust && out.Code == 0 {
		l.t.Fatalf("the trust settings are lost: %v", out)
	}
	l.inside(dataNumber, func(dir string) {
		if found, _ := filepath.Glob(dir + "/*/*/etc/edit-" + l.edit); l.edit != "" && len(found) == 0 {
			l.t.Fatalf("the /etc with the edit %s is gone", l.edit)
		}
	})
}
