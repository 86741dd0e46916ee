package earlyguard

import (
	"fmt"
	"maps"
	"slices"
	"time"

	tiny "github.com/osupgrade/osupgrade/internal/base/tinyprog"
)

const (
	// An initramfs that reads more than this within the timeout is at work, as in a long fsck, and gets the time again.
	busyKiB = 16 << 10
	// longestWork ends one that reads in an endless loop.
	longestWork = 6 * time.Hour
)

// guardTrial ends at the switch to the root. From there the deployment's own init guards the trial.
func (p process) guardTrial() {
	p.For(zero, tiny.Const(max(longestWork/p.Timeout, 1)), func(_ tiny.Var, working *tiny.Block) {
		before := p.readKiB(p.proc)
		p.exitAtRoot(p.Timeout, p.putBackAtConfirmation)
		working.LeaveIf(tiny.Less(p.readKiB(p.proc), p.Add(before, tiny.Const(busyKiB))))
	})
	p.log(fmt.Sprintf("the initramfs has not reached the root filesystem in %v: ending this try", p.Timeout))
	p.reboot()
}

// readKiB gives how much has been read from all disks, by the line "pgpgin 123" of /proc/vmstat.
func (p process) readKiB(proc tiny.Value) tiny.Var {
	const label, size = "\npgpgin ", 8 << 10
	text, number := p.Buffer(size+1), p.Var(zero)
	file := p.Call(tiny.Openat, proc, p.String("vmstat"))
	end := p.Add(text, p.Call(tiny.Pread64, file, text, tiny.Const(size)))
	p.Call(tiny.Close, file)
	p.For(text, end, func(at tiny.Var, _ *tiny.Block) {
		p.If(p.SameBytes(at, p.String(label), tiny.Const(len(label))), func() {
			p.For(p.Add(at, tiny.Const(len(label))), end, func(at tiny.Var, digits *tiny.Block) {
				digit := p.Add(p.Load(tiny.Uint8, at), -tiny.Const('0'))
				digits.LeaveIf(tiny.Less(digit, zero))
				p.Set(number, p.Add(p.Mul(number, tiny.Const(10)), digit))
			})
		})
	})
	return number
}

// PutBack is for a deployment whose own osupgrade is too old to undo the kernel arguments of a trial.
type PutBack struct {
	// TrialFile exists from early in the boot until the confirmation.
	TrialFile string
	// Settings has values by their paths below /proc.
	Settings map[string]string
	// Command then applies the node's sysctl.d.
	Command []string
}

func (p process) putBackAtConfirmation() {
	if p.PutBack == nil {
		return
	}
	p.Loop(func(waiting *tiny.Block) {
		waiting.LeaveIf(p.initSees(p.PutBack.TrialFile))
		p.sleep(tick)
	})
	p.Loop(func(onTrial *tiny.Block) {
		onTrial.LeaveIf(tiny.Less(p.Call(tiny.Faccessat, p.proc, p.String("1/root"+p.PutBack.TrialFile)), zero))
		p.sleep(time.Second)
	})
	for _, path := range slices.Sorted(maps.Keys(p.PutBack.Settings)) {
		p.writeFile(p.proc, path, p.PutBack.Settings[path])
	}
	argv := p.Buffer(int64(pointerSize) * int64(len(p.PutBack.Command)+1))
	for i, arg := range p.PutBack.Command {
		p.Store(tiny.Int64, argv+pointerSize*tiny.Const(i), p.String(arg))
	}
	p.Call(tiny.Fchdir, p.Call(tiny.Openat, p.proc, p.String("1/root")))
	p.Call(tiny.Chroot, p.String("."))
	p.Call(tiny.Execve, p.String(p.PutBack.Command[0]), argv)
}
