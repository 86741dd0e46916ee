package flow

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/executable"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Hooks and health checks are in these directories, of an image and of the node's /etc.
const (
	imagePrograms = "usr/lib/osupgrade"
	etcPrograms   = "osupgrade"
	checksDir     = "health.d"
)

func hooksDir(stage state.HookStage) string { return "hooks/" + string(stage) + ".d" }

var programDirs = []string{checksDir, hooksDir(state.PreArm), hooksDir(state.FirstBoot), hooksDir(state.AfterConfirm), hooksDir(state.AfterRollback)}

// program is a hook or a health check, as a system that need not run would find it.
type program struct {
	// path is the one that the running system has for it, and name is that below osupgrade/.
	path, name string
	ofNode     bool
	// info is of the file that it leads to. It is nil for a link that the trees cannot resolve,
	// such as one into /var.
	info fs.FileInfo
	// masked is set for a link to /dev/null.
	masked bool
}

func (p program) isMeantToRun() bool {
	return p.info == nil && !p.masked || p.info != nil && executable.IsProgram(path.Base(p.name), p.info)
}

func (p program) lacksMode() bool {
	return p.info != nil && p.isMeantToRun() && !executable.CanRun(p.info)
}

// system is an image's tree and the node's /etc. Either may be nil.
type system struct{ tree, etc fs.FS }

// systemWith gives the tree beside the /etc that the node uses, if it has one yet.
func (s *session) systemWith(tree fs.FS) system {
	if s.dataVolume == nil || s.DeploymentInUse() == nil {
		return system{tree: tree}
	}
	etc, err := s.etc()
	if err != nil {
		return system{tree: tree} // whoever reads the configuration reports that
	}
	return system{tree, os.DirFS(cmp.Or(etc, "/etc"))}
}

// treeOf is nil for a deployment that cannot be read.
func (s *session) treeOf(d *state.Deployment) fs.FS {
	if root := s.rootOf(d); root != "" {
		return os.DirFS(root)
	}
	return nil
}

// programs lists a directory's files in order of name. With upcoming, the tree's own /etc has yet to be merged into the node's.
func (sys system) programs(dir string, upcoming bool) ([]program, error) {
	found := map[string]program{}
	var failed error
	add := func(fsys fs.FS, top, shownAs string, ofNode bool) {
		names, err := namesIn(fsys, path.Join(top, dir))
		failed = errors.Join(failed, err)
		for _, name := range names {
			p := program{path: path.Join(shownAs, dir, name), name: path.Join(dir, name), ofNode: ofNode}
			target, _ := fs.ReadLink(fsys, path.Join(top, p.name))
			if p.masked = path.Clean(target) == os.DevNull; !p.masked {
				_, p.info, _ = judge.Resolve(fsys, path.Join(top, p.name))
			}
			// The node's file may be an earlier image's, which this one mends.
			if earlier := found[name]; !p.lacksMode() || earlier.path != p.path {
				found[name] = p
			}
		}
	}
	if add(sys.tree, imagePrograms, "/"+imagePrograms, false); upcoming {
		add(sys.tree, "etc/"+etcPrograms, "/etc/"+etcPrograms, false)
	}
	add(sys.etc, etcPrograms, "/etc/"+etcPrograms, true)
	return slices.SortedFunc(maps.Values(found), func(a, b program) int { return strings.Compare(a.name, b.name) }), failed
}

// namesIn gives nothing for a directory that is not there.
func namesIn(fsys fs.FS, dir string) (names []string, err error) {
	if fsys == nil {
		return nil, nil
	}
	dir, info, err := judge.Resolve(fsys, dir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.IsDir() {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	entries, err := fs.ReadDir(fsys, dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// checkModes fails for each program in the directories that is not executable.
func (sys system) checkModes(dirs []string, upcoming bool) error {
	var all []error
	for _, dir := range dirs {
		programs, err := sys.programs(dir, upcoming)
		all = append(all, err)
		for _, p := range programs {
			if p.lacksMode() {
				all = append(all, notExecutable(p, upcoming))
			}
		}
	}
	return errors.Join(all...)
}

func notExecutable(p program, upcoming bool) error {
	override := fmt.Sprintf("give the node an executable /etc/%s/%s in its place, or a link of that name to /dev/null, which turns it off", etcPrograms, p.name)
	switch {
	case p.ofNode:
		return fault.Usage.Errorf(reason.NotExecutable, "the node's %s is not executable, so it cannot run: make it executable, or move it out of that directory", p.path)
	case upcoming:
		return fault.Refused.Errorf(reason.NotExecutable, "the image's %s is not executable, so it cannot run: make it executable in the image, or %s", p.path, override)
	}
	return fault.Usage.Errorf(reason.NotExecutable, "the current system's %s is not executable, so it cannot run: %s", p.path, override)
}

// checkPrograms refuses an upgrade to the tree if a hook or a health check could not run. Found only
// in the trial, that would cost a reboot, and after a fallback it would be too late.
func checkPrograms(s *session, tree fs.FS) error {
	next, ofCurrent := s.systemWith(tree), []string{hooksDir(state.AfterRollback)}
	if !s.node.Offline() {
		ofCurrent = append(ofCurrent, hooksDir(state.PreArm))
	}
	if err := next.checkModes(programDirs, true); err != nil || next.etc == nil {
		return err
	}
	return system{s.treeOf(s.InUse()), next.etc}.checkModes(ofCurrent, false)
}

// checkRunsHooks refuses a deployment that has first-boot hooks, and an osupgrade too old to run them.
// Its services would start on data that was not migrated.
func checkRunsHooks(s *session, d *state.Deployment) error {
	programs, err := s.systemWith(s.treeOf(d)).programs(hooksDir(state.FirstBoot), true)
	i := slices.IndexFunc(programs, program.isMeantToRun)
	if err != nil || i < 0 {
		return err
	}
	if can, err := deployment.CanRunHooks(s.rootOf(d)); can || err != nil {
		return err
	}
	return fault.Failed.Errorf(reason.OldInit, "the image's own osupgrade is too old to run the hook %s: use an image with a newer one, or with none", programs[i].path)
}
