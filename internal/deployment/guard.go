package deployment

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"time"

	"github.com/cavaliergopher/cpio"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/deployment/earlyguard"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/live/lockup"
)

const (
	// The early guard's programs in the initramfs. The last rdinit= of the kernel's arguments picks one.
	trialGuard, poolGuard = "osupgrade-early-guard", "osupgrade-pool-guard"
	guardArg              = "rdinit=/"
	// guardArchiveSize is fixed, so that a forecast is exact without the guard's settings.
	guardArchiveSize = 32 << 10
	// rootWait is how long dracut waits for the root on a trial. The guard never gives up sooner.
	rootWait = 3 * time.Minute
)

// lockupMarker is in every osupgrade that puts the kernel's lock-up settings back at the confirmation.
const lockupMarker = "\x00osupgrade restores lock-up settings\x00"

// TakeInitramfs notes whether the initramfs can be guarded. The kernel mounts the root
// itself if the initramfs has no init, and it would not after starting the guard.
func (i *Info) TakeInitramfs(lacksInit bool) {
	i.Unguarded = lacksInit && cmdline.Value(i.Args(), "rdinit") == ""
}

// guardArgs gives the arguments that start one of the guard's programs.
func (i Info) guardArgs(program string) []string {
	if i.Unguarded {
		return nil
	}
	return []string{guardArg + program}
}

// IsGuardArg reports whether a kernel argument starts one of the guard's programs.
func IsGuardArg(arg string) bool { return arg == guardArg+trialGuard || arg == guardArg+poolGuard }

// guardArchive is the cpio archive of the guard's programs.
func (t *tree) guardArchive(info Info, parts Parts) ([]byte, error) {
	good := earlyguard.Guard{Init: cmp.Or(cmdline.Value(info.Args(), "rdinit"), "/init"), RootMark: "/" + Binary, Pool: parts.Pool}
	trial := good
	trial.Timeout = max(parts.HealthTimeout, rootWait)
	if restores, err := initHas(t.root, lockupMarker); err != nil {
		return nil, err
	} else if !restores {
		trial.PutBack = info.putBack(t.root)
	}
	// Writes to a buffer do not fail.
	var b bytes.Buffer
	w := cpio.NewWriter(&b)
	for _, file := range []struct {
		name  string
		guard earlyguard.Guard
	}{{trialGuard, trial}, {poolGuard, good}} {
		program, err := file.guard.Build(cmp.Or(info.Arch, runtime.GOARCH))
		if err != nil {
			return nil, fmt.Errorf("write the early guard: %w", err)
		}
		_ = w.WriteHeader(&cpio.Header{Name: file.name, Mode: cpio.TypeReg | 0o700, Size: int64(len(program))})
		_, _ = w.Write(program)
	}
	_ = w.Close()
	return append(b.Bytes(), make([]byte, max(guardArchiveSize-b.Len(), 0))...), nil
}

func (i Info) putBack(root string) *earlyguard.PutBack {
	back := &earlyguard.PutBack{TrialFile: live.TrialFile, Settings: map[string]string{}, Command: []string{path.Join("/", path.Dir(i.Init), "systemd-sysctl")}}
	atBoot := i.LockupSettings(root)
	for _, name := range []string{lockup.Soft, lockup.Hard} {
		back.Settings["sys/kernel/"+name] = atBoot[name]
		back.Command = append(back.Command, "--prefix=kernel."+name)
	}
	return back
}

// LockupSettings are those that the deployment at root boots with when it is not on trial.
func (i Info) LockupSettings(root string) lockup.Settings {
	tree := os.DirFS(root)
	config := cmp.Or(readConfig(tree, "boot/config-"+i.Kernel), readConfig(tree, "usr/lib/modules/"+i.Kernel+"/config"))
	return lockup.AtBoot(config, i.Args())
}

// readConfig gives "" for an image that has no such file. Its kernel is then taken to have Linux's defaults.
func readConfig(tree fs.FS, name string) string {
	name, info, err := judge.Resolve(tree, name)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := tree.Open(name)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 1<<20))
	return string(text)
}
