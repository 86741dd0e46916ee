package deployment

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// formatMarker is in every osupgrade binary that can be init for the formats written here.
// A release that reads several formats has one for each. We search the file for it, to
// avoid running a program from an image that is still on trial.
const formatMarker = "\x00osupgrade boots format 1\x00"

// familiesMarker is in those that label files and run a family's stages at boot.
const familiesMarker = "\x00osupgrade labels files and runs stages\x00"

// adoptionMarker is in those that can be init on an adopted machine.
const adoptionMarker = "\x00osupgrade boots adopted machines\x00"

// carryMarker is in those that copy an adopted machine's data at boot, and check its firewall.
const carryMarker = "\x00osupgrade carries data at boot\x00"

// resetMarker is in those that carry a reset out at boot.
const resetMarker = "\x00osupgrade resets state\x00"

// reseedMarker is in those whose reset returns seeded files to what was seeded.
const reseedMarker = "\x00osupgrade restores seeded files\x00"

// Self is the running program.
const Self = "/proc/self/exe"

const commandPath = "/usr/bin/osupgrade"

// unusableInitError says why a program cannot be a deployment's init.
type unusableInitError string

func (u unusableInitError) Error() string { return string(u) }

const errForeign = unusableInitError("it is for another architecture")

// HasBinary reports whether the image ships an osupgrade that can be its init.
func (i Info) HasBinary(tree fs.FS) (bool, error) {
	shipped, err := i.shippedBinary(tree)
	return shipped != "", err
}

// shippedBinary gives the path of the image's own osupgrade, or "" if it has
// none that is compatible.
func (i Info) shippedBinary(tree fs.FS) (string, error) {
	shipped, err := resolveIn(tree, commandPath)
	if errors.Is(err, fault.Refused) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	shipped = fileindex.Clean(shipped)
	info, err := fs.Lstat(tree, shipped)
	if securejoin.IsNotExist(err) || err == nil && !info.Mode().IsRegular() {
		return "", nil
	}
	err = i.checkProgram(tree, shipped, true)
	if _, ok := errors.AsType[unusableInitError](err); ok {
		logrus.Warnf("the image's own osupgrade is passed over: %v", err)
		return "", nil
	}
	return shipped, err
}

// addBinary puts the image's own osupgrade in Dir if that is compatible, and
// else the one given.
func (t *tree) addBinary(info Info, binary, parent string) error {
	shipped, err := info.shippedBinary(os.DirFS(t.root))
	if err != nil {
		return err
	}
	if shipped != "" {
		return os.Link(t.path(shipped), t.path(Binary))
	}
	if t.sums[Binary], err = t.copyOwn(binary, parent); err != nil {
		return err
	}
	bin, err := Resolve(t.root, path.Dir(commandPath))
	if err != nil {
		return err
	}
	onPath := path.Join(bin, path.Base(commandPath))
	if err := os.RemoveAll(t.path(onPath)); err != nil {
		return err
	}
	t.changed = append(t.changed, onPath[1:])
	return os.Symlink("/"+Binary, t.path(onPath))
}

// CheckBinary fails if the program could not be the deployment's init.
func (i Info) CheckBinary(binary string) error {
	if err := i.checkProgram(os.DirFS(filepath.Dir(binary)), filepath.Base(binary), binary != Self); err != nil {
		return fmt.Errorf("%s cannot boot a node: %w; use an osupgrade from make build", binary, err)
	}
	return nil
}

// IsForeign reports whether CheckBinary failed only over the architecture.
func IsForeign(err error) bool { return errors.Is(err, errForeign) }

func (i Info) checkProgram(tree fs.FS, name string, checkMarkers bool) error {
	f, err := tree.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	// This comes first, so that a read error is not taken for a bad format below.
	content, tooOld := f.(io.ReaderAt), error(nil)
	if checkMarkers {
		if tooOld, err = i.checkMarkers(content); err != nil {
			return err
		}
	}
	program, err := elf.NewFile(content)
	switch {
	case err != nil || info.Mode()&0o100 == 0:
		return unusableInitError("it is no executable")
	case program.Machine != map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[cmp.Or(i.Arch, runtime.GOARCH)]:
		return errForeign
	case slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }):
		return unusableInitError("it is not static")
	}
	return tooOld
}

// checkMarkers says what this deployment needs and the program cannot do.
func (i Info) checkMarkers(program io.ReaderAt) (tooOld, err error) {
	for _, need := range []struct {
		applies bool
		marker  string
		lack    unusableInitError
	}{
		{true, formatMarker, "it does not read this release's formats"},
		{i.Labelled || family.Named(i.Family).Stages != nil, familiesMarker, "it is too old for an image with SELinux or configuration stages"},
		{i.Adopted, adoptionMarker, "it is too old for an adopted machine"},
		{i.Adopting, carryMarker, "it is too old for the first boot of an adopted machine"},
	} {
		if !need.applies {
			continue
		}
		if has, err := hasMarker(program, need.marker); err != nil || !has {
			return need.lack, err
		}
	}
	return nil, nil
}

// CanReset reports whether the init of the deployment at root knows what a reset is.
func CanReset(root string) (bool, error) { return initHas(root, resetMarker) }

// CanRunHooks reports whether its init runs hooks. Those came with the same release as the reset.
func CanRunHooks(root string) (bool, error) { return CanReset(root) }

// CanReseed reports whether its reset also returns seeded files to what was seeded.
func CanReseed(root string) (bool, error) { return initHas(root, reseedMarker) }

// CanCarry reports whether its init copies data from an adopted machine's old system.
func CanCarry(root string) (bool, error) { return initHas(root, carryMarker) }

func initHas(root, marker string) (bool, error) {
	f, err := os.Open(filepath.Join(root, Binary))
	if err != nil {
		return false, err
	}
	defer f.Close()
	return hasMarker(f, marker)
}

func hasMarker(r io.ReaderAt, marker string) (bool, error) {
	buf := make([]byte, 1<<20)
	for at := int64(0); ; at += int64(len(buf) - len(marker)) {
		n, err := r.ReadAt(buf, at)
		if found := bytes.Contains(buf[:n], []byte(marker)); found || errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return false, err
		}
	}
}
