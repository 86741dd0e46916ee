package adopted

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// menuFile is the grub.cfg of an adopted machine. Its distribution writes that anew at will,
// but never the custom.cfg beside it, which it reads last.
type menuFile string

const hookStart, hookEnd = "\n# BEGIN osupgrade: added by osupgrade adopt, and removed by its --undo\n", "# END osupgrade\n"

var (
	hookBlock   = regexp.MustCompile(`(?s)\r?\n# BEGIN osupgrade\b.*?\n# END osupgrade(\r?\n|$)`)
	readsCustom = regexp.MustCompile(`(?m)^\s*(source|\.)\s+\S*/custom\.cfg`)
	// kernelEntries are the parts that grub-mkconfig writes for the installed kernels.
	kernelEntries = regexp.MustCompile(`(?s)### BEGIN /etc/grub.d/(?:10_linux|20_linux_xen)\w* ###\n.*?### END /etc/grub.d/\w+ ###\n`)
)

func (m menuFile) custom() string { return filepath.Join(filepath.Dir(string(m)), "custom.cfg") }

// CheckHookable fails unless GRUB would read a hook.
func (m menuFile) CheckHookable() error {
	text, err := os.ReadFile(string(m))
	if err != nil {
		return fmt.Errorf("the machine's grub.cfg is unreadable: %w", errors.Unwrap(err))
	}
	if !readsCustom.Match(text) {
		return errors.New("the machine's grub.cfg does not read custom.cfg")
	}
	if info, err := os.Lstat(m.custom()); err == nil && !info.Mode().IsRegular() {
		return errors.New("the machine's custom.cfg is no plain file")
	}
	return nil
}

// HasCustom reports whether there is a custom.cfg.
func (m menuFile) HasCustom() bool {
	_, err := os.Lstat(m.custom())
	return err == nil
}

// withHook gives custom.cfg as it is, and with only this hook in it. An empty hook is none.
func (m menuFile) withHook(hook string) (now, wanted []byte, err error) {
	if now, err = os.ReadFile(m.custom()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	if hook != "" {
		if hook = hookStart + hook + hookEnd; bytes.Contains(now, []byte(hook)) {
			return now, now, nil
		}
	}
	return now, append(hookBlock.ReplaceAll(now, nil), hook...), nil
}

func (m menuFile) hook(hook string) error {
	now, wanted, err := m.withHook(hook)
	if err != nil || bytes.Equal(now, wanted) {
		return err
	}
	return replaceUnderGRUB(m.custom(), wanted)
}

// Unhook leaves custom.cfg as it was before. With keepEmpty the file stays even if nothing else is in it.
func (m menuFile) Unhook(keepEmpty bool) error {
	_, wanted, err := m.withHook("")
	switch {
	case err != nil:
		return err
	case len(wanted) > 0 || keepEmpty:
		err = m.hook("")
	case m.HasCustom():
		// Its blocks are freed only once GRUB cannot find it.
		if err = os.Rename(m.custom(), m.custom()+oldSuffix); err == nil {
			err = record.Checkpoint(string(m))
		}
	}
	return errors.Join(err, removeLeftovers(m.custom()))
}

// DropOwnEntries takes the old system out of the menu.
func (m menuFile) DropOwnEntries() error {
	text, err := os.ReadFile(string(m))
	if err != nil || !kernelEntries.Match(text) {
		return errors.Join(err, removeLeftovers(string(m)))
	}
	return replaceUnderGRUB(string(m), kernelEntries.ReplaceAll(text, nil))
}

const oldSuffix, newSuffix = ".osupgrade-old", ".osupgrade-new"

// replaceUnderGRUB keeps both versions whole on the disk for as long as a reader that replays
// no journal may find either.
func replaceUnderGRUB(path string, content []byte) error {
	mode := fs.FileMode(0o644)
	if err := removeLeftovers(path); err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil {
		if err := os.Link(path, path+oldSuffix); err != nil {
			return err
		}
		mode = info.Mode().Perm()
	}
	for _, step := range []func() error{
		func() error { return os.WriteFile(path+newSuffix, content, mode) },
		func() error { return os.Chmod(path+newSuffix, mode) },
		func() error { return record.Checkpoint(path + newSuffix) },
		func() error { return os.Rename(path+newSuffix, path) },
		func() error { return record.Checkpoint(path) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("write %s: %w", filepath.Base(path), err)
		}
	}
	return removeLeftovers(path)
}

func removeLeftovers(path string) error {
	return errors.Join(os.RemoveAll(path+oldSuffix), os.RemoveAll(path+newSuffix))
}
