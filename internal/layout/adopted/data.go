package adopted

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// logs stay with the old system, whatever refers to them.
const logs = "/var/log"

// findPlaces lists where the old system has files of its own that the node does not get.
func (s *Survey) findPlaces(ctx context.Context, image fs.FS) ([]api.Portion, error) {
	skipped := map[string]bool{}
	for _, name := range slices.Concat(s.usedInPlace(), s.copiedPaths(), s.carriedSources()) {
		skipped[name], skipped[s.resolveAbove(name)] = true, true
	}
	for _, name := range slices.Concat(s.Plan.Shared, s.copiedPaths()) {
		skipped[s.resolve(name)] = true
	}
	mounted := s.old.Fstab()
	for _, m := range mounted {
		skipped[m.Source] = skipped[m.Source] || m.Type == "swap"
	}
	// What a program has mounted, such as a container's root, is not the machine's data a second time.
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(s.RootDir))
	if err != nil {
		return nil, err
	}
	for _, m := range mounts {
		point := path.Join("/", strings.TrimPrefix(m.Mountpoint, s.RootDir))
		isDisk := m.FSType == "btrfs" || strings.HasPrefix(m.Source, "/dev/") && m.Root == "/" && m.FSType != "squashfs"
		skipped[point] = skipped[point] || !isDisk && !slices.ContainsFunc(mounted, func(e fstab.Entry) bool { return e.Point == point })
	}
	return s.system.Places(ctx, func(name string) bool {
		if skipped[name] || !subpath.Within(name, "/usr") {
			return skipped[name]
		}
		info, err := fs.Lstat(image, name[1:])
		return err == nil && !info.IsDir() && !subpath.Within(name, "/usr/local")
	})
}

// resolveAbove follows the links in a path's directories.
func (s *Survey) resolveAbove(name string) string {
	return path.Join(s.resolve(path.Dir(name)), path.Base(name))
}

// settleData makes an obstacle of each place that is in use, until an option says what becomes of it.
func (s *Survey) settleData(image fs.FS, places []api.Portion, uses []use) {
	node, byPlace := judge.FilesOf(s.nodeFiles(image)), map[string][]use{}
	for _, u := range uses {
		byPlace[s.system.PlaceOf(u.path)] = append(byPlace[s.system.PlaceOf(u.path)], u)
	}
	for _, c := range s.copies {
		s.Plan.Data = append(s.Plan.Data, api.Data{Portion: api.Portion{Path: c.Path, Files: c.Files, Bytes: c.Bytes}, Fate: api.FateCarried})
	}
	for _, place := range places {
		data := api.Data{Portion: place, Fate: api.FateLeft}
		for _, u := range byPlace[place.Path] {
			if subpath.Within(u.path, logs) || s.reachesNode(u.path) || subpath.Within(u.path, "/usr") && node.Has(u.path) && !u.isData {
				continue
			}
			if data.UsedBy = appendNew(data.UsedBy, u.by); !s.isGivenUp(u, byPlace[place.Path]) {
				data.Fate = api.FateUnsettled
			}
		}
		s.Plan.Data = append(s.Plan.Data, data)
	}
	risk := map[api.Fate]int{api.FateUnsettled: 0, api.FateLeft: 1, api.FateCarried: 2}
	slices.SortStableFunc(s.Plan.Data, func(a, b api.Data) int {
		return cmp.Or(risk[a.Fate]-risk[b.Fate], min(len(b.UsedBy), 1)-min(len(a.UsedBy), 1), cmp.Compare(b.Bytes, a.Bytes))
	})
	for _, data := range s.Plan.Data {
		if data.Fate == api.FateUnsettled {
			s.refuseUnsettled(data)
		}
	}
	s.takeEmptyDirs(node, uses)
}

// isGivenUp reports whether the options say that the node does without a use. all has the uses of the same place.
func (s *Survey) isGivenUp(u use, all []use) bool {
	isLeft := func(u use) bool { return slices.Contains(s.leftUnits, u.by) }
	isInside := func(name string) bool { return subpath.Within(name, u.path) }
	switch {
	case subpath.Within(u.path, s.leftPaths...), isLeft(u):
		return true
	case u.isGuess:
		// The administrator knows better which part of the place matters.
		return slices.ContainsFunc(slices.Concat(s.Plan.Shared, s.copiedPaths(), s.leftPaths), isInside)
	}
	// The settings of a service that is left still name its data.
	return path.IsAbs(u.by) && slices.ContainsFunc(all, isLeft)
}

func (s *Survey) refuseUnsettled(data api.Data) {
	remedy := "give --share, --carry or --leave for it"
	info, err := os.Stat(filepath.Join(s.RootDir, s.resolve(data.Path)))
	switch {
	case err == nil && info.IsDir():
		s.suggested.Share = append(s.suggested.Share, data.Path)
	case subpath.Within(data.Path, writableDirs...):
		s.suggested.Carry, remedy = append(s.suggested.Carry, data.Path), "give --carry or --leave for it"
	default:
		remedy = "put it in the image, or give --leave for it"
	}
	s.Refuse(fault.Usage.Errorf(reason.UnsettledData, "%s (%s) is used by %s: %s", data.Path, text.Bytes(data.Bytes), describeUsers(data.UsedBy), remedy))
}

// describeUsers names the first, which is a service if there is one.
func describeUsers(users []string) string {
	if len(users) == 1 {
		return users[0]
	}
	return users[0] + " and others"
}

// takeEmptyDirs gives the node the directories that its settings name and that hold nothing to keep, such as one for logs.
func (s *Survey) takeEmptyDirs(node judge.Files, uses []use) {
	for _, u := range uses {
		dir := u.path
		if info, err := os.Lstat(filepath.Join(s.RootDir, dir)); err != nil || !info.IsDir() {
			dir = path.Dir(dir)
		}
		isScratch := inventory.Matches(dir, "/var/log/*", "/var/cache/*") || subpath.Within(dir, "/var", "/opt") && len(s.old.List(dir)) == 0
		if isScratch && s.old.Has(dir) && s.resolve(dir) == dir && !node.Has(dir) && !subpath.Within(dir, s.leftPaths...) {
			s.emptyDirs = appendNew(s.emptyDirs, dir)
		}
	}
}

// warnOfMissingPrograms is for the packaged programs that a carried job, unit or script runs.
func (s *Survey) warnOfMissingPrograms(image fs.FS, uses []use) {
	node := judge.FilesOf(s.nodeFiles(image))
	var missing []string
	for _, u := range uses {
		runsPrograms := path.IsAbs(u.by) && inventory.Matches(u.by, "/etc/cron*", "/var/spool/cron", inventory.UnitDir, "/usr/local/*bin")
		if runsPrograms && inventory.Matches(u.path, "/usr/*bin/*") && s.system.Packages.Owns(u.path) && !node.Has(u.path) {
			missing = appendNew(missing, u.path+" (in "+u.by+")")
		}
	}
	if len(missing) > 0 {
		s.warn("the image lacks programs that carried jobs run: %s", strings.Join(missing, ", "))
	}
}
