package deployment

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/sirupsen/logrus"
)

// mark is in every osupgrade that can be init for the formats written here. A
// release that reads several formats has one for each. Looking for it, and not
// asking the program, runs nothing from an image that is still on trial.
const mark = "\x00osupgrade boots format 1\x00"

const self = "/proc/self/exe"

// addBinary puts the image's own osupgrade in Dir if that is compatible, and
// else the running one.
func (t *tree) addBinary(parent string) error {
	bin, err := Resolve(t.root, "/usr/bin")
	if err != nil {
		return err
	}
	onPath := path.Join(bin, "osupgrade")
	shipped, err := Resolve(t.root, onPath)
	if err != nil {
		return err
	}
	if info, err := os.Lstat(t.path(shipped)); err == nil && info.Mode().IsRegular() {
		if err = checkInit(t.path(shipped), true); err == nil {
			return os.Link(t.path(shipped), t.path(Binary))
		}
		logrus.Warnf("the image's own osupgrade is passed over: %v", err)
	}
	if err := t.copySelf(parent); err != nil {
		return err
	}
	if err := t.mkdir(bin, 0o755); err != nil {
		return err
	}
	if err := os.RemoveAll(t.path(onPath)); err != nil {
		return err
	}
	t.changed = append(t.changed, onPath[1:])
	return os.Symlink("/"+Binary, t.path(onPath))
}

// CheckSelf fails if the running program could not be a deployment's init.
func CheckSelf() error {
	if err := checkInit(self, false); err != nil {
		return fmt.Errorf("this osupgrade cannot boot a node: %w; build it with make build", err)
	}
	return nil
}

func checkInit(name string, foreign bool) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	program, err := elf.NewFile(f)
	if info, statErr := f.Stat(); err != nil || statErr != nil || info.Mode()&0o100 == 0 {
		return errors.New("it is no executable")
	}
	if program.Machine != map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH] {
		return errors.New("it is for another architecture")
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New("it is not static")
	}
	if foreign && !hasMark(f) {
		return errors.New("it does not read this release's formats")
	}
	return nil
}

func hasMark(r io.ReaderAt) bool {
	buf := make([]byte, 1<<20)
	for at := int64(0); ; at += int64(len(buf) - len(mark)) {
		n, err := r.ReadAt(buf, at)
		if found := bytes.Contains(buf[:n], []byte(mark)); found || err != nil {
			return found
		}
	}
}

func (t *tree) copySelf(parent string) error {
	// On btrfs, a copy within the filesystem shares its extents. It is the copy
	// that is compared, since the index reads that next.
	if parent != "" && t.copyBinary(filepath.Join(parent, Binary)) == nil && sameContent(t.path(Binary), self) {
		return nil
	}
	if err := os.RemoveAll(t.path(Binary)); err != nil {
		return err
	}
	return t.copyBinary(self)
}

func (t *tree) copyBinary(source string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(t.path(Binary), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Chmod(0o755), to.Close())
}

func sameContent(a, b string) bool {
	x, err := os.Open(a)
	if err != nil {
		return false
	}
	defer x.Close()
	y, err := os.Open(b)
	if err != nil {
		return false
	}
	defer y.Close()
	p, q := make([]byte, 1<<20), make([]byte, 1<<20)
	for {
		n, errX := io.ReadFull(x, p)
		m, errY := io.ReadFull(y, q)
		if !bytes.Equal(p[:n], q[:m]) {
			return false
		}
		if errX != nil || errY != nil {
			return errors.Is(errX, errY) && (errors.Is(errX, io.EOF) || errors.Is(errX, io.ErrUnexpectedEOF))
		}
	}
}
