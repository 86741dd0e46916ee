package rig

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// A step is one of these system calls, made by osupgrade or by a program that it starts.
// A seccomp filter stops each for the test to count, so the binary needs no hook.
var stepCalls = []uint32{
	unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2,
	unix.SYS_MOUNT, unix.SYS_FSMOUNT, unix.SYS_UMOUNT2,
}

// CountSteps runs a command that must succeed, and returns how many steps it took.
func (d *Disk) CountSteps(args ...string) int {
	d.tb.Helper()
	steps, _ := d.KillAtStep(0, args...)
	return steps
}

// KillAtStep runs a command, and sends it SIGKILL as it begins the step with this number,
// counted from 1. A command with fewer steps must succeed. It returns the steps that were completed.
func (d *Disk) KillAtStep(step int, args ...string) (steps int, killed bool) {
	d.tb.Helper()
	var output strings.Builder
	cmd := Command(d.tb, append(slices.Clone(args), "--disk", d.Path)...)
	cmd.Stdout, cmd.Stderr = &output, &output
	listener, err := startFiltered(cmd)
	testenv.Check(d.tb, err)

	var completed atomic.Int64
	go func() {
		defer unix.Close(listener)
		for id, ok := nextCall(listener); ok; id, ok = nextCall(listener) {
			if int(completed.Load())+1 == step {
				_ = cmd.Process.Kill() // the exit status shows whether it worked
				letCallProceed(listener, id)
			} else if letCallProceed(listener, id) {
				completed.Add(1)
			}
		}
	}()
	err = cmd.Wait()
	killed = cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	if err != nil && !killed {
		d.tb.Fatalf("%v: %v\n%s", args, err, &output)
	}
	return int(completed.Load()), killed
}

// startFiltered starts a command whose steps each wait for an answer on the returned descriptor.
func startFiltered(cmd *exec.Cmd) (listener int, err error) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // load the call's number
	for _, call := range stepCalls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}

	done := make(chan error)
	go func() {
		// The filter holds for this thread and its children. Go retires a thread that is left locked.
		runtime.LockOSThread()
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
		if listener = int(fd); errno != 0 {
			done <- fmt.Errorf("seccomp: %w", errno)
			return
		}
		done <- cmd.Start()
	}()
	err = <-done
	return listener, err
}

// nextCall waits for a step to begin. It reports false once no process is left under the filter.
func nextCall(listener int) (id uint64, ok bool) {
	for {
		fds := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(fds, -1); errors.Is(err, unix.EINTR) {
			continue
		} else if fds[0].Revents&unix.POLLIN == 0 {
			return 0, false
		}
		var call [10]uint64 // struct seccomp_notif, which begins with the id
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) {
			return call[0], true
		}
	}
}

// letCallProceed reports false if a signal has interrupted the call, which then begins again.
func letCallProceed(listener int, id uint64) bool {
	answer := struct { // struct seccomp_notif_resp
		id    uint64
		_     [3]uint32
		flags uint32
	}{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	return ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer))
}

func ioctl(fd int, request uintptr, arg unsafe.Pointer) bool {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg)); errno != unix.EINTR {
			return errno == 0
		}
	}
}
