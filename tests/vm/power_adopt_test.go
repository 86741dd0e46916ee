package vm_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

const serverRoot vm.Partition = 1

// adoptionCuts cuts the power during one command at a time, on a server whose GRUB and old system share the root.
type adoptionCuts struct {
	lab      *vm.Lab
	oldFiles tree
	releases map[int]vm.Release
	random   *rand.Rand
	states   int
	lost     []error
}

func TestPowerCutsDuringAdoption(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Server)
	a := &adoptionCuts{lab: lab, random: rand.New(rand.NewPCG(testenv.Seed(t), 0)), releases: map[int]vm.Release{2: forServers(lab, "1.0.0"), 3: forServers(lab, "2.0.0")}}
	s := lab.StartServer(vm.OnePartition)
	s.Run("printf '# mine' >/boot/grub/custom.cfg; sync")
	s.PowerCut()
	a.oldFiles = filesOfOldSystem(t, s.Disk)

	a.cut(t, s, 40, []int{vm.OldSystem, 2}, func() { s.Run("osupgrade adopt --yes --share /var/lib/db " + a.releases[2].Name) })
	s.PowerOn()
	s.WantBoots(2)
	s.WaitUp()
	s.WantVersion(a.releases[2])
	s.Run("sync")
	s.PowerCut()

	a.onCopy(t, s, func() { s.Offline("rollback") }, func() {
		a.cut(t, s, 20, []int{vm.OldSystem}, func() { s.Run("osupgrade adopt --undo --yes") })
	})
	a.onCopy(t, s, func() {}, func() {
		a.cut(t, s, 20, []int{vm.OldSystem, 2}, func() {
			s.Console.Skip()
			s.Send("osupgrade adopt --undo --yes --reboot")
			s.Console.Expect("GNU GRUB")
		})
	})

	s.Upgrade(a.releases[3])
	s.Offline("confirm")
	a.oldFiles = nil
	a.cut(t, s, 20, []int{3}, func() { s.Run("osupgrade adopt --finish --yes") })
	t.Logf("%d states, %d lost", a.states, len(a.lost))
	wantNoneLost(t, a.lost)
}

// onCopy gives the server its disk back afterwards.
func (*adoptionCuts) onCopy(t *testing.T, s *vm.Server, prepare, use func()) {
	vm.CopyDisk(t, s.Disk+".kept", s.Disk)
	prepare()
	use()
	testenv.Check(t, os.Rename(s.Disk+".kept", s.Disk))
}

// cut boots the server, records a command, and checks so many states: half at a flush, and half
// between two. Two are booted all the way, and finish the job. It leaves the server off, with the command done.
func (a *adoptionCuts) cut(t *testing.T, s *vm.Server, count int, mayBoot []int, command func()) {
	rec := &recording{lab: a.lab, installed: s.Disk + ".before"}
	rec.judge = func(t *testing.T, disk string, c cut) error { return a.checkState(t, disk, mayBoot, c.boot) }
	vm.CopyDisk(t, rec.installed, s.Disk)
	var err error
	s.Config.WriteLog = s.Disk + ".log"
	rec.log, err = os.Create(s.Config.WriteLog)
	testenv.Check(t, err)
	defer rec.log.Close()
	s.Boot()
	s.Run("sync")
	rec.epochs, err = writelog.Read(rec.log)
	testenv.Check(t, err)
	rec.do(t, step{name: "the command"}, command)
	s.PowerCut()
	s.Config.WriteLog = ""

	count = sampled(count, count/5)
	cuts := rec.sample(a.random, count/2, false)
	cuts = append(cuts, rec.sample(a.random, count-len(cuts), true)...)
	lost := rec.check(t, withBoots(a.random, cuts, sampled(2, 1)), runtime.NumCPU())
	t.Logf("%d flushes, %d states, %d lost", rec.steps[0].ended-rec.steps[0].began, len(cuts), len(lost))
	a.states, a.lost = a.states+len(cuts), append(a.lost, lost...)
}

// filesOfOldSystem leaves out what its own boots change.
func filesOfOldSystem(t *testing.T, disk string) tree {
	files := tree{}
	testenv.Check(t, serverRoot.Mounted(t, disk, func(root string) error {
		return fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
			if slices.Contains([]string{"var/log", "var/lib/systemd", "var/tmp", "tmp", "dev"}, name) {
				return fs.SkipDir
			}
			if err == nil && !entry.IsDir() && name != "boot/grub/custom.cfg" {
				files[name] = describe(filepath.Join(root, name))
			}
			return err
		})
	}))
	return files
}

func (a *adoptionCuts) checkState(t *testing.T, disk string, mayBoot []int, allTheWay bool) error {
	n := a.lab.Adopt(t, disk, qemu.Config{Discard: true})
	id, err := a.start(n, allTheWay)
	if err != nil || !slices.Contains(mayBoot, id) {
		return errors.Join(fmt.Errorf("GRUB boots %d, and one of %v is allowed", id, mayBoot), err)
	}
	// This mount replays the journal, as a boot does.
	err = serverRoot.Mounted(t, disk, func(root string) error {
		if id != vm.OldSystem && !exists(fmt.Sprintf("%s/osupgrade/data/deployments/%d/etc/ssh/ssh_host_ed25519_key", root, id)) {
			return fmt.Errorf("deployment %d boots without the machine's /etc", id)
		}
		if custom, _ := os.ReadFile(root + "/boot/grub/custom.cfg"); !strings.HasPrefix(string(custom), "# mine") {
			return fmt.Errorf("custom.cfg has lost its owner's text: %q", custom)
		}
		if !exists(root+"/var/lib/db/table") || !exists(root+"/var/lib/forgotten/table") {
			return errors.New("data is gone")
		}
		return a.oldFiles.check(root, "", func(string) bool { return true })
	})
	if id != vm.OldSystem {
		if out := n.TryOffline("verify", strconv.Itoa(id)); out.Code != 0 {
			err = errors.Join(err, fmt.Errorf("GRUB boots deployment %d, and verify says: %v", id, out))
		}
	}
	return err
}

// start gives what GRUB starts, with no damage to work around.
func (a *adoptionCuts) start(n *vm.Node, allTheWay bool) (int, error) {
	oneGuest.Lock()
	defer oneGuest.Unlock()
	n.PowerOn()
	defer n.PowerCut()
	match, err := n.Console.Wait(vm.StartPattern+`|grub( rescue)?> |Press any key`, qemu.Patience)
	if console := n.Console.Text(); err != nil || strings.Contains(console, "error") || strings.Contains(match[0], ">") || strings.Count(console, "osupgrade: ") > 1 {
		return 0, errors.Join(err, errors.New(n.Console.Tail(20)))
	}
	id, _ := strconv.Atoi(match[1])
	if allTheWay {
		n.WaitUp()
		if n.WantOutput("hostname; cat /var/lib/db/table", "old-server\nrows"); a.oldFiles == nil {
			n.Run("osupgrade adopt --finish --yes && ! test -e /run/osupgrade/machine/root/usr/bin/bash")
		} else if id == 0 {
			n.Run("osupgrade adopt --undo --yes && ! ls -d /osupgrade && ! ls /boot/osupgrade /boot/grub/custom.cfg.* 2>/dev/null | grep .")
			n.WantOutput("cat /boot/grub/custom.cfg", "# mine")
		}
	}
	return max(id, vm.OldSystem), nil
}
