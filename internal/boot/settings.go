package boot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
)

// What a stage writes to /etc persists, and then looks like an edit by the node. stageNotes tell the two apart.
// They are in /etc themselves, so that an upgrade, a rollback or a reset treats them like the files that they describe.
type stageNotes struct {
	Format int `json:"format"`
	// Left has the digest of each setting as the stages left it, or stillRunning, or wasGiven.
	Left map[family.Setting]string `json:"left"`
	Rest record.Unknown            `json:",embed"`
}

const (
	stageNotesFile = "/etc/osupgrade-stages.json"
	// stillRunning stays in the notes if the power fails during the stages. Whatever the setting is then, it is theirs.
	stillRunning = "running"
	// wasGiven marks a setting that the node started with. It stays the node's own even if it equals the image's.
	wasGiven = "given"
	// absent is the digest of a setting that does not exist.
	absent = "absent"
)

// settings decides which settings in /etc are the node's own, which the image's stages must leave alone.
type settings struct {
	// Each of these directories has an etc. given is what the node started with: the old system's files on an adopted
	// machine, and else those that install put there.
	node, given string
	// imageEtc is the image's /etc itself.
	imageEtc string
	adopted  bool

	notes stageNotes
	// unnoted says that stages have run on this /etc, and there are no notes of what they wrote.
	unnoted bool
}

func (b *boot) openSettings() (*settings, error) {
	s := &settings{
		node: string(b.root), given: b.data.Path(persist.SeedCopies),
		imageEtc: b.data.Deployment(b.id).Path(persist.ImageEtc), adopted: b.root.isAdopted(),
	}
	if s.adopted {
		s.given = b.root.path(live.MachineRoot)
	}
	var err error
	s.notes, err = record.Load[stageNotes](s.node + stageNotesFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		s.unnoted, err = b.parentRanStages(), nil
	case errors.Is(err, record.ErrDamaged):
		s.unnoted, err = true, nil
	}
	if s.notes.Left == nil {
		s.notes.Left = map[family.Setting]string{}
	}
	return s, err
}

// parentRanStages is true after an upgrade from an older osupgrade, which ran the stages and kept no notes.
func (b *boot) parentRanStages() bool {
	records, _ := persist.Boot(b.root.path(live.Boot)).Load() // Started has reported the error
	for _, d := range records.Deployments {
		if d.Info.ID == b.info.Parent {
			return d.Info.Family == b.info.Family && b.data.HasEtc(d.Info.ID) && !exists(string(b.data.Deployment(d.Info.ID))+stageNotesFile)
		}
	}
	return false
}

// isOwn is called for each setting that the stages would replace, and notes those that they may.
func (s *settings) isOwn(setting family.Setting) bool {
	if setting == family.Network {
		return s.adopted
	}
	now, err := digestOf(s.node+setting.File(), setting)
	if err != nil {
		return !errors.Is(err, syscall.EISDIR) // a command may only add a file to a directory
	}
	// Where these two cannot be read, they match nothing.
	given, _ := digestOf(s.given+setting.File(), setting)
	image, _ := digestOf(s.imageEtc+setting.File()[len("/etc"):], setting)
	left := s.notes.Left[setting]
	switch {
	case now != absent && (now == given || left == wasGiven):
		s.notes.Left[setting] = wasGiven
		return true
	case now == absent, now == image, now == left, left == stillRunning, s.unnoted:
		s.notes.Left[setting] = stillRunning
		return false
	}
	return true
}

// save writes the notes. Call it before the stages run, and finish after them.
func (s *settings) save() error {
	s.notes.Format = record.Format
	return record.SavePrivate(s.node+stageNotesFile, s.notes)
}

func (s *settings) finish() error {
	// Otherwise a power cut could leave an empty file, which would then count as the node's own.
	if err := record.SyncFS(s.node + "/etc"); err != nil {
		return err
	}
	for setting, left := range maps.Clone(s.notes.Left) {
		if now, err := digestOf(s.node+setting.File(), setting); err == nil && left == stillRunning {
			s.notes.Left[setting] = now
		}
	}
	return s.save()
}

// digestOf reads a setting from the file at path. The value of a link is its target.
func digestOf(path string, setting family.Setting) (string, error) {
	if target, err := os.Readlink(path); err == nil {
		return "link " + target, nil
	}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return absent, nil
	} else if err != nil {
		return "", err
	}
	value, found := setting.ValueIn(string(content))
	if !found {
		return absent, nil
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(value))), nil
}
