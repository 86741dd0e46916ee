package bootloader

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
)

const (
	scriptName = "grub.cfg"
	// The script ends in its own hash. That distinguishes a damaged script from one of another release, which must be
	// left alone.
	checksumPrefix = "# sha256 "
	// scriptStart begins the stub too.
	scriptStart = "# Written by osupgrade"
)

var (
	//go:embed grub.cfg
	ownText []byte
	//go:embed hooked.cfg
	hookedText []byte
	//go:embed functions.cfg
	functions []byte
	//go:embed stub.cfg
	stub []byte

	// script is for our own GRUB, and hookedScript for that of an adopted machine.
	script, hookedScript = withFunctions(ownText), withFunctions(hookedText)
)

func withFunctions(text []byte) []byte {
	return bytes.Replace(text, []byte("@FUNCTIONS@"), functions, 1)
}

func (g GRUB) script() []byte {
	if g.hooked {
		return hookedScript
	}
	return script
}

var revisionLine = regexp.MustCompile(`(?m)^# revision (\d+)$`)

// revision increases with each change to the script or the stub. The first version had no revision line.
func revision(text []byte) int {
	m := revisionLine.FindSubmatch(text)
	if m == nil {
		return 1
	}
	n, _ := strconv.Atoi(string(m[1]))
	return n
}

// scriptRevision returns the revision of the script that GRUB reads. A damaged script counts as this release's,
// because Restore replaces it with that.
func (g GRUB) scriptRevision() int {
	data, err := os.ReadFile(filepath.Join(g.dir, scriptName))
	if err != nil || g.checkScript() != nil {
		return revision(g.script())
	}
	return revision(data)
}

func withChecksum(body []byte) []byte {
	return fmt.Appendf(bytes.Clone(body), "%s%x\n", checksumPrefix, sha256.Sum256(body))
}

func (g GRUB) checkScript() error {
	data, err := os.ReadFile(filepath.Join(g.dir, scriptName))
	if err != nil {
		return fmt.Errorf("%s is unreadable: %w", scriptName, errors.Unwrap(err))
	}
	if end := bytes.LastIndex(data, []byte(checksumPrefix)); end < 0 || !bytes.Equal(data, withChecksum(data[:end])) {
		return errors.New(scriptName + " is damaged or was edited")
	}
	return nil
}

// Restore writes grub.cfg if it is missing or damaged.
func (g GRUB) Restore() error {
	if err := g.checkScript(); err == nil || fault.IsIO(err) {
		return err
	}
	record.KeepDamaged(filepath.Join(g.dir, scriptName))
	return g.WriteScript()
}

// WriteScript writes this release's grub.cfg.
func (g GRUB) WriteScript() error {
	if err := replace(filepath.Join(g.dir, scriptName), withChecksum(g.script())); err != nil {
		return fmt.Errorf("write %s: %w", scriptName, err)
	}
	return nil
}

// UpdateScript writes this release's grub.cfg if the disk has an older one, and reports whether it did.
func (g GRUB) UpdateScript() (bool, error) {
	if g.scriptRevision() >= revision(g.script()) {
		return false, nil
	}
	err := g.WriteScript()
	return err == nil, err
}
