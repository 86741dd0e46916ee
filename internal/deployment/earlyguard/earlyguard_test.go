package earlyguard

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	tiny "github.com/osupgrade/osupgrade/internal/base/tinyprog"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// These tests run parts of the guard on files. The parts that reboot run only in tests/vm.

// run builds a program, and gives its exit code and output.
type run func(g Guard, dir string, write func(process)) (code int, output string)

// onEachProcessor emulates arm64 where QEMU's user mode is installed.
func onEachProcessor(t *testing.T, test func(*testing.T, run)) {
	for _, arch := range []string{"amd64", "arm64"} {
		t.Run(arch, func(t *testing.T) {
			var command []string
			if arch != runtime.GOARCH {
				command = []string{"qemu-" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch] + "-static"}
				testenv.Need(t, command[0])
			}
			test(t, func(g Guard, dir string, write func(process)) (int, string) {
				program, err := tiny.Build(arch, func(p *tiny.Program) { write(process{Program: p, Guard: g}) })
				testenv.Check(t, err)
				file := filepath.Join(t.TempDir(), "guard")
				testenv.Check(t, os.WriteFile(file, program, 0o700))
				argv := append(append([]string{}, command...), file, "single", "two words")
				cmd := exec.Command(argv[0], argv[1:]...)
				cmd.Dir, cmd.Env = dir, []string{"BOOT_IMAGE=/vmlinuz"}
				out, err := cmd.CombinedOutput()
				if _, exited := errors.AsType[*exec.ExitError](err); !exited {
					testenv.Check(t, err)
				}
				return cmd.ProcessState.ExitCode(), string(out)
			})
		})
	}
}

const here = tiny.Const(unix.AT_FDCWD)

func TestTheImagesInitGetsTheArgumentsAndTheEnvironment(t *testing.T) {
	onEachProcessor(t, func(t *testing.T, run run) {
		dir := t.TempDir()
		testenv.Check(t, os.WriteFile(dir+"/init", []byte("#!/bin/sh\necho \"$0,$1,$2,$BOOT_IMAGE\"\n"), 0o755))
		if code, out := run(Guard{Init: dir + "/init"}, dir, process.execInit); code != 0 || out != dir+"/init,single,two words,/vmlinuz\n" {
			t.Errorf("exit %d: %q", code, out)
		}
		if code, out := run(Guard{Init: "/absent"}, dir, process.execInit); code != 127 || out != "osupgrade: the initramfs has no /absent that runs\n" {
			t.Errorf("exit %d: %q", code, out)
		}
	})
}

func TestTheKiBReadAreFoundInVmstat(t *testing.T) {
	onEachProcessor(t, func(t *testing.T, run run) {
		for vmstat, want := range map[string]tiny.Const{"nr_free_pages 7\npgpgin 98765432109\npgpgout 3\n": 98765432109, "nr_free_pages 7\n": 0} {
			dir := t.TempDir()
			testenv.Check(t, os.WriteFile(dir+"/vmstat", []byte(vmstat), 0o644))
			code, _ := run(Guard{}, dir, func(p process) {
				p.If(tiny.Equal(p.readKiB(here), want), func() { p.Call(tiny.Exit, tiny.Const(42)) })
			})
			if code != 42 {
				t.Errorf("%q is not read as %d", vmstat, want)
			}
		}
	})
}

func TestOnlyThePoolsTornSuperblockIsWritten(t *testing.T) {
	testenv.Need(t, "mkfs.btrfs")
	made := filepath.Join(t.TempDir(), "pool")
	testenv.Run(t, "truncate", "-s", "128M", made)
	testenv.Run(t, "mkfs.btrfs", "-q", made)
	read := func(t *testing.T, file string) (s btrfs.Superblock) {
		f, err := os.Open(file)
		testenv.Check(t, err)
		defer f.Close()
		_, err = f.ReadAt(s[:], btrfs.FirstAt)
		testenv.Check(t, err)
		return s
	}
	original := read(t, made)
	const backupRoots, first, spare = 0xc00, btrfs.FirstAt, btrfs.SpareAt

	onEachProcessor(t, func(t *testing.T, run run) {
		for name, tc := range map[string]struct {
			device  string
			pool    btrfs.ID
			damaged []int64
			want    tiny.Const
		}{
			"whole":                     {"sda4", original.ID(), nil, leftAlone},
			"torn":                      {"nvme0n1p4", original.ID(), []int64{first + backupRoots}, mended},
			"both torn":                 {"sda4", original.ID(), []int64{first + backupRoots, spare + backupRoots}, mended},
			"both, with unlike chunks":  {"sda4", original.ID(), []int64{first + btrfs.SystemChunksField + 300, spare + backupRoots}, leftAlone},
			"only the spare":            {"sda4", original.ID(), []int64{spare + backupRoots}, leftAlone},
			"another filesystem's":      {"sda4", btrfs.ID{1}, []int64{first + backupRoots}, notThePool},
			"another partition's place": {"sda5", original.ID(), []int64{first + backupRoots}, notThePool},
		} {
			dir := t.TempDir()
			device := filepath.Join(dir, tc.device)
			testenv.Run(t, "cp", "--sparse=always", made, device)
			f, err := os.OpenFile(device, os.O_WRONLY, 0)
			testenv.Check(t, err)
			for _, at := range tc.damaged {
				_, err = f.WriteAt([]byte("of another commit"), at)
				testenv.Check(t, err)
			}
			testenv.Check(t, errors.Join(f.Close(), os.WriteFile(dir+"/loop4", nil, 0o600)))
			before := read(t, device)

			code, _ := run(Guard{Pool: &tc.pool}, dir, func(p process) {
				p.eachFourthPartition(here, unix.DT_REG, func(name tiny.Var) {
					outcome := p.mendDevice(here, name)
					p.If(tiny.Not(tiny.Equal(outcome, notThePool)), func() { p.Call(tiny.Exit, outcome) })
				})
			})
			after := read(t, device)
			switch {
			case code != int(tc.want):
				t.Errorf("%s: the outcome is %d, want %d", name, code, tc.want)
			case tc.want != mended && after != before:
				t.Errorf("%s: it was written", name)
			case tc.want == mended && (!after.Whole() || !bytes.Equal(after[btrfs.ChecksumEnd:backupRoots], original[btrfs.ChecksumEnd:backupRoots])):
				t.Errorf("%s: it is not whole", name)
			}
		}
	})
}
