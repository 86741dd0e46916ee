package adopted

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Amendment shares or carries more of the old system, on a machine that is a node already.
type Amendment struct {
	survey *Survey
	node   RunningNode
	// lines are what the node's fstab gains.
	lines []fstab.Entry
}

// RunningNode describes the deployment that runs.
type RunningNode struct {
	ID int
	// Root is the running system's root, with its /etc and its shared directories mounted.
	Root string
	// Persist has the directories that its configuration adds to the shared ones.
	Persist []string
}

// PlanAmendment changes nothing.
func (l *Layout) PlanAmendment(ctx context.Context, node RunningNode, options Options) (*Amendment, error) {
	s := &Survey{Layout: *l}
	a := &Amendment{survey: s, node: node}
	if err := s.readOldSystem(ctx); err != nil {
		return nil, err
	}
	if err := s.takeShares(nil, options.Share); err != nil {
		return nil, err
	}
	s.takeMounts()
	a.takeNewMounts()
	if err := s.takeCarries(options.Carry); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(s.exact, func(name string) bool { return slices.Contains(rewritten, name) }); i >= 0 {
		return nil, fault.Usage.Errorf(reason.Usage, "--carry: the node's %s has lines that it needs, and the old system's lacks: copy the lines that you want from %s by hand",
			s.exact[i], filepath.Join(s.RootDir, s.exact[i]))
	}
	if err := errors.Join(a.checkMountPoints(), a.checkRoom()); err != nil {
		return nil, err
	}
	a.takeUnits()
	s.warnOfReplaced()
	for _, name := range s.exact {
		if exists(os.DirFS(node.Root), name) {
			s.warn("the node's %s is replaced at once, and set aside: osupgrade restore --undo %s puts it back", name, text.Shell(name))
		}
	}
	for _, m := range a.lines {
		if len(judge.FilesOf(os.DirFS(node.Root)).List(m.Point)) > 0 {
			s.warn("the share hides the node's own %s, which stays on the disk", m.Point)
		}
	}
	return a, nil
}

// takeNewMounts keeps the shares that the node's fstab lacks, and makes that fstab the survey's.
func (a *Amendment) takeNewMounts() {
	s := a.survey
	planned := s.fstab
	s.fstab = judge.FilesOf(os.DirFS(a.node.Root)).Fstab()
	shares := s.Plan.Shared
	s.Plan.Shared = nil
	for _, m := range planned {
		if slices.Contains(shares, m.Point) && !subpath.Within(m.Point, s.usedInPlace()...) {
			a.lines, s.Plan.Shared = append(a.lines, m), append(s.Plan.Shared, m.Point)
		}
	}
}

// checkMountPoints refuses a path that would lie on the deployment's read-only root.
func (a *Amendment) checkMountPoints() error {
	s := a.survey
	s.Persist = slices.Clone(a.node.Persist)
	for _, name := range slices.Concat(s.Plan.Shared, s.copiedPaths()) {
		s.needDirectory(name)
	}
	if len(s.Persist) == len(a.node.Persist) {
		return nil
	}
	return fault.Usage.Errorf(reason.BadConfig, "the node's root is read-only, and has no place for %s: write persist: [%s] to a new .yaml file in /etc/osupgrade/config.d, "+
		"run osupgrade upgrade, reboot, and then run this again", strings.Join(s.Persist[len(a.node.Persist):], " or "), strings.Join(s.Persist, ", "))
}

func (a *Amendment) checkRoom() error {
	s := a.survey
	room, reserve, err := Room(s.RootDir)
	if err != nil || len(s.copies) == 0 {
		return err
	}
	return s.noteSpace("/", s.sizeOfCopies(), room, reserve.Bytes)
}

// takeUnits enables, as the old system did, the units that a carried setting belongs to.
func (a *Amendment) takeUnits() {
	s, node := a.survey, judge.FilesOf(os.DirFS(a.node.Root))
	for _, c := range s.settings {
		unit := path.Base(c.Path)
		isCarried := subpath.Within(unitFile(s.old, unit), s.exact...)
		if c.Kind == inventory.Deleted || !s.isUnitLink(c) || !enables(c.Path) || isPlumbing(unit) || node.Enables(unit) {
			continue
		} else if isCarried {
			s.carry(c.Path)
		} else if unitFile(node, unit) != "" {
			s.scriptedLinks = append(s.scriptedLinks, c.Path)
		}
	}
	for _, name := range s.exact {
		s.enableUnitsOf(name)
	}
}

// Plan lists what Apply does. It has no paths if the node has them all already.
func (a *Amendment) Plan() api.Plan {
	s := a.survey
	return api.Plan{OldSystem: s.OldName, Shared: s.Plan.Shared, Carried: appendNew(s.wishedCarries(), s.carried...), Space: s.Plan.Space, Warnings: s.Plan.Warnings}
}

// CopiesAtBoot reports whether the node's init has to copy anything.
func (a *Amendment) CopiesAtBoot() bool { return len(a.survey.copies) > 0 }

// Apply copies the settings now, and leaves the rest to the next boot: a service may be using the node's own data at those paths.
func (a *Amendment) Apply() error {
	s := a.survey
	pending, err := PendingCopies(s.Data())
	if err != nil {
		return err
	}
	pending = slices.DeleteFunc(pending, func(c Copy) bool { return subpath.Within(c.Path, slices.Concat(s.Plan.Shared, s.copiedPaths())...) })
	// The record comes first, since it keeps adopt --finish out of a share.
	for _, step := range []func() error{s.save, a.addOwners, a.copySettings, s.makeDirsAboveShares, a.addMounts, func() error { return s.saveCopies(append(pending, s.copies...)) }} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (a *Amendment) etc() string { return a.survey.Data().Etc(a.node.ID) }

// addOwners adds the accounts that own the named paths. An older osupgrade carried only the logins.
func (a *Amendment) addOwners() error {
	s := a.survey
	node, err := readAccounts(a.etc())
	if err != nil {
		return err
	}
	owners := map[string][]uint32{}
	for _, name := range slices.Concat(s.Plan.Shared, s.wishedCarries()) {
		if info, err := os.Stat(filepath.Join(s.RootDir, s.resolve(name))); err == nil {
			st := info.Sys().(*syscall.Stat_t)
			owners["passwd"], owners["group"] = append(owners["passwd"], st.Uid), append(owners["group"], st.Gid)
		}
	}
	for _, files := range [][]string{{"group", "gshadow"}, {"passwd", "shadow"}} {
		for _, name := range s.people.missingFrom(node, files[0]) {
			if id, _ := s.people.files[files[0]].Find(name).Number(passwd.ID); !slices.Contains(owners[files[0]], id) {
				continue
			}
			// The shadow line comes first, so that a run that was killed still finds the account missing.
			for _, file := range slices.Backward(files) {
				if e := s.people.files[file].Find(name); e != nil && len(node.files[file]) > 0 && node.files[file].Find(name) == nil {
					err = errors.Join(err, appendLine(filepath.Join(a.etc(), file), e.String()))
				}
			}
		}
	}
	return err
}

func (a *Amendment) copySettings() error {
	s := a.survey
	etc, err := os.OpenRoot(a.etc())
	if err != nil {
		return err
	}
	defer etc.Close()
	for _, name := range s.carried {
		if err := a.makeDirsAbove(etc, name); err != nil {
			return err
		}
		if err := persist.AsidesOf(s.Data()).Replace(a.node.ID, name, filepath.Join(s.RootDir, s.resolveAbove(name))); err != nil {
			return err
		}
	}
	return nil
}

// makeDirsAbove gives the directories that the node lacks the old system's owner and permissions.
func (a *Amendment) makeDirsAbove(etc *os.Root, name string) error {
	dir := path.Dir(name)
	below := strings.TrimPrefix(dir, "/etc/")
	if _, err := etc.Lstat(below); dir == "/etc" || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := a.makeDirsAbove(etc, dir); err != nil {
		return err
	}
	return merge.TransplantEmpty(a.etc(), filepath.Join(a.survey.RootDir, "etc"), below)
}

func (a *Amendment) addMounts() (err error) {
	for _, m := range a.lines {
		err = errors.Join(err, appendLine(filepath.Join(a.etc(), "fstab"), m.String()))
	}
	return err
}

// appendLine keeps the file's owner, permissions and label, which replacing it would not.
func appendLine(file, line string) error {
	content, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(content) > 0 && content[len(content)-1] != '\n' {
		line = "\n" + line
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line + "\n")
	return errors.Join(err, f.Sync(), f.Close())
}
