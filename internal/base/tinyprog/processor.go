package tinyprog

import "debug/elf"

// register is 0 to 5 for those that hold a system call's arguments, or callNumber.
type register int

const callNumber register = 6

type operation int

const (
	add operation = iota
	multiply
	and
	xor
	shiftRight
)

type relation int

const (
	equal relation = iota
	unequal
	less
	notLess
)

// processor appends the instructions of one architecture. r0 and r1 are registers 0 and 1.
type processor interface {
	machine() elf.Machine
	code() []byte

	set(r register, value int64) // r = value
	load(r register, w Width)    // r = *r
	store(w Width)               // *r1 = r0
	compute(op operation)        // r0 = r0 op r1
	stackPointer()               // r0 = the stack pointer
	syscall(call Syscall)        // r0 = the result

	// jump emits a jump that is taken if r0 and r1 have that relation. It returns the offset after the jump, which aim
	// needs to set the target.
	jump(when relation) (end int)
	aim(end, target int)
}

// Syscall is a system call's number on each architecture.
type Syscall struct{ amd64, arm64 int64 }

// The system calls, by their names in Linux.
var (
	Chroot      = Syscall{161, 51}
	Clone       = Syscall{56, 220}
	Close       = Syscall{3, 57}
	Execve      = Syscall{59, 221}
	Exit        = Syscall{60, 93}
	Faccessat   = Syscall{269, 48}
	Fchdir      = Syscall{81, 50}
	Fsconfig    = Syscall{431, 431}
	Fsmount     = Syscall{432, 432}
	Fsopen      = Syscall{430, 430}
	Fsync       = Syscall{74, 82}
	Getdents64  = Syscall{217, 61}
	Getpid      = Syscall{39, 172}
	Nanosleep   = Syscall{35, 101}
	Openat      = Syscall{257, 56}
	Pread64     = Syscall{17, 67}
	Pwrite64    = Syscall{18, 68}
	Reboot      = Syscall{169, 142}
	Setpriority = Syscall{141, 140}
	Setsid      = Syscall{112, 157}
	Write       = Syscall{1, 64}
)
