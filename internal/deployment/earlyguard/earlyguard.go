// Package earlyguard writes the program that the kernel starts ahead of the image's initramfs.
// It leaves processes behind, and at once executes the initramfs's own init. One process
// reboots a trial that never reaches its root. Another mends a torn btrfs superblock.
//
// osupgrade itself is too large to load twice, and the root that holds it may be what cannot
// be mounted. So the guard is written when a deployment is staged, with its settings built in.
package earlyguard

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	tiny "github.com/osupgrade/osupgrade/internal/base/tinyprog"
)

// Guard is what the program does.
type Guard struct {
	// Init is the initramfs's own first program.
	Init string
	// RootMark is a file that the deployment's root has and its initramfs lacks.
	RootMark string
	// Pool, if set, is the filesystem whose superblock is mended.
	Pool *btrfs.ID
	// Timeout, if set, is how long the initramfs may take with its disks idle.
	Timeout time.Duration
	// PutBack, if set, is what to do at the confirmation.
	PutBack *PutBack
}

// Build gives the program's file.
func (g Guard) Build(arch string) ([]byte, error) {
	return tiny.Build(arch, func(program *tiny.Program) {
		p := process{Program: program, Guard: g}
		// It reboots, so it must do nothing for somebody who unpacks the initramfs and runs it.
		p.If(tiny.Not(tiny.Equal(p.Call(tiny.Getpid), tiny.Const(1))), func() { p.Call(tiny.Exit, tiny.Const(1)) })
		if g.Pool != nil {
			p.inBackground(process.mendPool)
		}
		if g.Timeout > 0 {
			p.inBackground(process.guardTrial)
		}
		p.execInit()
	})
}

// process writes the code of one process of the guard.
type process struct {
	*tiny.Program
	Guard
	// proc and dev are open directories. They work whatever the initramfs mounts or deletes.
	proc, dev tiny.Var
}

const (
	zero        = tiny.Const(0)
	pointerSize = tiny.Const(8)
)

func (p process) argv() tiny.Var { return p.Add(p.Stack, pointerSize) }

func (p process) execInit() {
	init, argv := p.String(p.Init), p.argv()
	p.Store(tiny.Int64, argv, init)
	pointers := p.Add(p.Load(tiny.Int64, p.Stack), tiny.Const(1))
	p.Call(tiny.Execve, init, argv, p.Add(argv, p.Mul(pointers, pointerSize)))
	p.write(tiny.Const(unix.Stderr), "osupgrade: the initramfs has no "+p.Init+" that runs\n")
	// The kernel panics, which on a trial is the fallback.
	p.Call(tiny.Exit, tiny.Const(127))
}

func (p process) inBackground(body func(process)) {
	p.If(tiny.Equal(p.Call(tiny.Clone, tiny.Const(unix.SIGCHLD)), zero), func() {
		// As it leaves the initramfs, systemd kills each process whose name does not begin so.
		p.Store(tiny.Uint8, p.Load(tiny.Int64, p.argv()), tiny.Const('@'))
		p.Call(tiny.Setsid)
		p.For(zero, tiny.Const(3), func(console tiny.Var, _ *tiny.Block) { p.Call(tiny.Close, console) })
		p.proc, p.dev = p.mountNowhere("proc"), p.mountNowhere("devtmpfs")
		body(p)
		p.Call(tiny.Exit)
	})
}

// mountNowhere gives the top directory of a mount that no other process sees.
func (p process) mountNowhere(filesystem string) tiny.Var {
	context := p.Call(tiny.Fsopen, p.String(filesystem))
	p.Call(tiny.Fsconfig, context, tiny.Const(unix.FSCONFIG_CMD_CREATE))
	return p.Call(tiny.Fsmount, context)
}

// initSees reports whether PID 1 has this file below its root. Any error but "no such file"
// counts as yes. That is what SELinux answers once the deployment's policy is loaded.
func (p process) initSees(path string) tiny.Condition {
	return tiny.Not(tiny.Equal(p.Call(tiny.Faccessat, p.proc, p.String("1/root"+path)), -tiny.Const(unix.ENOENT)))
}

const tick = 100 * time.Millisecond

// exitAtRoot waits for the initramfs to switch to the root. It runs atRoot and exits if that happens in time.
func (p process) exitAtRoot(timeout time.Duration, atRoot func()) {
	p.For(zero, tiny.Const(timeout/tick), func(tiny.Var, *tiny.Block) {
		p.If(p.initSees(p.RootMark), func() {
			atRoot()
			p.Call(tiny.Exit)
		})
		p.sleep(tick)
	})
}

func (p process) sleep(d time.Duration) {
	timespec := p.Buffer(16)
	p.Store(tiny.Int64, timespec, tiny.Const(d/time.Second))
	p.Store(tiny.Int64, timespec+8, tiny.Const(d%time.Second))
	p.Call(tiny.Nanosleep, timespec)
}

func (p process) write(file tiny.Value, text string) {
	p.Call(tiny.Write, file, p.String(text), tiny.Const(len(text)))
}

func (p process) writeFile(dir tiny.Value, name, text string) {
	file := p.Call(tiny.Openat, dir, p.String(name), tiny.Const(unix.O_WRONLY))
	p.write(file, text)
	p.Call(tiny.Close, file)
}

// log reaches every console. Level 2 is above what "quiet" and "loglevel=3" hold back.
func (p process) log(message string) { p.writeFile(p.dev, "kmsg", "<2>osupgrade: "+message+"\n") }

// reboot tries SysRq first, because reboot(2) waits for each driver, and one of them may be what hangs.
func (p process) reboot() {
	p.writeFile(p.proc, "sysrq-trigger", "b")
	p.Call(tiny.Reboot, tiny.Const(unix.LINUX_REBOOT_MAGIC1), tiny.Const(unix.LINUX_REBOOT_MAGIC2), tiny.Const(unix.LINUX_REBOOT_CMD_RESTART))
}
