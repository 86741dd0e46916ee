package flow

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/executable"
	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

const offlineArming = "the node is not running"

// namePreArmHooks is for an arming that runs none of them.
func namePreArmHooks(s *session, why string) {
	programs, err := s.systemWith(s.treeOf(s.InUse())).programs(hooksDir(state.PreArm), false)
	warn("the pre-arm hooks cannot be listed", err)
	for _, p := range programs {
		if p.isMeantToRun() {
			logrus.Warnf("the hook %s is not run, since %s: if it makes a backup, this upgrade has none", p.path, why)
		}
	}
}

// nameNeverRun logs what the owner has put in place for an upgrade, and osupgrade never runs.
func nameNeverRun(s *session, d *state.Deployment) {
	for _, f := range neverRun(s, d) {
		logrus.Warnf("%s: %s", f.Message, f.Remedy)
	}
}

// reviewSettings has doctor's findings on configuration that has no effect.
func reviewSettings(s *session) (findings []api.Finding) {
	c, _, _ := s.config() // another check reports the error
	for _, w := range c.Warnings() {
		findings = append(findings, finding.Warning(finding.Config, w.Message, w.Remedy))
	}
	return findings
}

// reviewPrograms has doctor's findings on hooks and health checks.
func reviewPrograms(s *session) []api.Finding {
	findings := neverRun(s, s.InUse())
	if err := s.systemWith(s.treeOf(s.InUse())).checkModes(programDirs, false); err != nil {
		findings = append(findings, finding.Fault(finding.Hooks, err.Error(), "mend each as described: until then, upgrades may be refused"))
	}
	return findings
}

func neverRun(s *session, d *state.Deployment) []api.Finding {
	sys := s.systemWith(s.treeOf(d))
	findings := slices.Concat(strayHooks(sys.tree, imagePrograms, "/"), strayHooks(sys.etc, etcPrograms, "/etc"))
	if f := family.Named(d.Info.Family); f.UpgradeStages != nil {
		findings = append(findings, upgradeStages(f, sys.tree, "system/oem")...)
		if data, err := s.openData(); err == nil {
			shared := os.DirFS(data.State(""))
			findings = slices.Concat(findings, upgradeStages(f, shared, "oem"), upgradeStages(f, shared, "usr/local/cloud-config"))
		}
	}
	return findings
}

// strayHooks finds what is in the directory of hooks, and is no stage's directory. A later release may know the stage.
func strayHooks(fsys fs.FS, top, mountedAt string) (findings []api.Finding) {
	names, _ := namesIn(fsys, top+"/hooks") // checkModes reports what cannot be read
	for _, name := range names {
		_, info, err := judge.Resolve(fsys, path.Join(top, "hooks", name))
		if err == nil && !slices.Contains(programDirs, "hooks/"+name) && (info.IsDir() && looksLikeStage(name) || executable.IsProgram(name, info) && executable.CanRun(info)) {
			findings = append(findings, finding.Warning(finding.Hooks, path.Join(mountedAt, top, "hooks", name)+" is never run",
				"hooks belong in pre-arm.d, first-boot.d, confirmed.d or rolled-back.d"))
		}
	}
	return findings
}

// looksLikeStage is false for a directory of helpers, such as lib.
func looksLikeStage(name string) bool {
	return strings.HasSuffix(name, ".d") || slices.Contains(programDirs, "hooks/"+name+".d")
}

// upgradeStages finds the steps that a family's own upgrade would run. They are written for that
// family's partitions and its writable new system, and would fail or do harm here.
func upgradeStages(f family.Family, fsys fs.FS, dir string) (findings []api.Finding) {
	if fsys == nil {
		return nil
	}
	top, _, err := judge.Resolve(fsys, dir)
	if err != nil {
		return nil
	}
	_ = fs.WalkDir(fsys, top, func(name string, _ fs.DirEntry, _ error) error {
		if ext := path.Ext(name); ext != ".yaml" && ext != ".yml" {
			return nil
		}
		if stages := f.UpgradeStagesIn(judge.FilesOf(fsys).Lines(name)); len(stages) > 0 {
			findings = append(findings, finding.Warning(finding.Stages, fmt.Sprintf("/%s has steps for %s, which osupgrade does not run", name, strings.Join(stages, ", ")),
				"if the node needs them, make them pre-arm or first-boot hooks"))
		}
		return nil
	})
	return findings
}
