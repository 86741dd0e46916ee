package adopted

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// describe fills in the part of the plan that holds for any image.
func (s *Survey) describe() {
	p := &s.Plan
	p.OldSystem, p.Root, p.Counter = s.OldName, describeVolume(s.Root), s.Counter()
	p.Hook = path.Join(s.BootDir, path.Dir(s.Menu), "custom.cfg")
	p.Accounts = s.people.logins
	p.Awaits = slices.Concat(s.Reach.Addresses, s.Reach.Routes)
	for _, listener := range s.Reach.SSH {
		p.Awaits = append(p.Awaits, "SSH on "+listener)
	}
	if len(s.network.Others) > 0 {
		s.warn("programs have made the links %s, which are neither carried nor waited for", strings.Join(s.network.Others, ", "))
	}
	if s.network.HasRules {
		s.warn("the routing rules, and tables other than main, are not waited for, and come back only with carried settings")
	}
}

// Suit completes the plan for an image, whose files take so much.
func (s *Survey) Suit(ctx context.Context, system *image.System, tree fs.FS, files footprint.Usage) error {
	img := judge.FilesOf(tree)
	var err error
	s.setup, err = s.network.SetupFor(os.DirFS(s.RootDir), img)
	s.Refuse(fault.Refused.Wrap(reason.NoNetwork, err))
	s.carryMatches(s.setup.Carried)
	s.Plan.Network = s.setup.How
	if err := s.planFiles(ctx, tree); err != nil {
		return err
	}
	s.checkModules(img, system.Kernel.Version)
	s.checkLogins(tree)
	if s.orphanFile && !bytes.Contains(img.ReadProgram("e2fsck"), []byte("rphan file")) {
		s.Refuse(fault.Refused.Errorf(reason.OldE2fsprogs, "the root has ext4's feature orphan_file, on which the image's e2fsck would fail the boot: ship e2fsprogs 1.47 or later"))
	}
	for _, m := range s.fstab {
		if helper := "mount." + strings.TrimSuffix(m.Type, "4"); slices.Contains([]string{"mount.nfs", "mount.cifs"}, helper) && !img.HasProgram(helper) {
			s.warn("the image has no %s, which %s needs", helper, m.Point)
		}
	}
	s.Refuse(s.checkSpace(system, tree, files))
	return nil
}

// planFiles decides what becomes of the machine's settings, services and data under an image.
func (s *Survey) planFiles(ctx context.Context, image fs.FS) error {
	s.takeLocalFiles(image)
	s.takeSettings(image)
	places, err := s.findPlaces(ctx, image)
	if err != nil {
		return fmt.Errorf("look for this machine's data: %w", err)
	}
	scripts := s.carriedScripts()
	uses := s.findUses(places, scripts)
	s.checkServices(image, uses)
	s.checkFirewall(image, scripts)
	s.settleData(image, places, uses)
	s.warnOfMissingPrograms(image, uses)
	s.warnOfNewlyEnabled(image)
	s.warnOfReplaced()

	p := &s.Plan
	p.Carried, p.Deleted, p.Left = appendNew(s.wishedCarries(), slices.Concat(s.carried, s.restricted)...), s.deleted, nil
	for _, data := range p.Data {
		if data.Fate != api.FateCarried {
			p.Left = append(p.Left, data.Path)
		}
	}
	p.Left = append(p.Left, s.leftSettings...)
	return nil
}

// warnOfReplaced is for a machine that has been a node, or has had a trial.
func (s *Survey) warnOfReplaced() {
	hasFiles := func(name string) bool {
		entries, err := os.ReadDir(s.Data().State(name))
		return len(entries) > 0 || errors.Is(err, syscall.ENOTDIR)
	}
	for _, name := range s.copiedPaths() {
		if hasFiles(name) {
			s.warn("the node's own %s is replaced, and set aside: osupgrade status lists that", name)
		}
	}
}

// SuggestCommand adds to the plan the command that shares or carries the data that is unsettled.
func (s *Survey) SuggestCommand(image string, given Options) {
	if more := s.suggested.flags(); len(more) > 0 {
		s.Plan.Command = strings.Join(slices.Concat([]string{"osupgrade adopt " + text.Shell(image)}, given.flags(), more), " ")
	}
}

func (s *Survey) checkModules(img judge.Files, kernel string) {
	for _, d := range s.network.Drivers() {
		if img.LacksModule(kernel, d.Module, d.Modalias) {
			s.Refuse(fault.Refused.Errorf(reason.NoNetworkDriver, "the image's kernel has no module %s, which %s needs: use a kernel that has it", d.Module, d.Link))
		}
	}
}

// sizeOnNode gives the room that copies of the old system's paths take.
func (s *Survey) sizeOnNode(names []string) (need footprint.Usage, _ error) {
	for _, name := range names {
		info, err := os.Lstat(filepath.Join(s.RootDir, name))
		if err != nil {
			return need, err
		}
		files := footprint.Files{{Path: name[1:], Type: fileindex.File, Size: info.Size()}}
		if info.IsDir() {
			if files, err = footprint.Read(filepath.Join(s.RootDir, name)); err != nil {
				return need, err
			}
		}
		need = need.Plus(files.CopyOf(".").OnExt4())
	}
	return need, nil
}

func (s *Survey) checkSpace(system *image.System, tree fs.FS, need footprint.Usage) error {
	carried, err := s.sizeOnNode(s.carriedSources())
	if err != nil {
		return err
	}
	need = need.Plus(carried).Plus(s.sizeOfCopies())
	inBoot := footprint.Usage{Bytes: bootReserve}
	for _, name := range []string{system.Kernel.Path, system.Kernel.Initramfs} {
		if info, err := fs.Lstat(tree, name); err == nil {
			inBoot.Bytes += info.Size()
		}
	}
	room, reserve, err := Room(s.RootDir)
	if s.Boot == nil {
		return errors.Join(err, s.noteSpace("/", need.Plus(inBoot), room, reserve.Bytes))
	}
	free, _, bootErr := footprint.Free(s.BootDir)
	return errors.Join(err, bootErr, s.noteSpace("/", need, room, reserve.Bytes), s.noteSpace("/boot", inBoot, free, 0))
}

func (s *Survey) noteSpace(dir string, need, room footprint.Usage, reserve int64) error {
	s.Plan.Space = append(s.Plan.Space, api.Space{Path: dir, Need: need.Bytes, Free: room.Bytes, Reserve: reserve})
	if need.Within(room) {
		return nil
	}
	return fault.Failed.Errorf(reason.NoSpace, "%s would need %s, and has %s beside a reserve of %s: make room there", dir, need, room, text.Bytes(reserve))
}
