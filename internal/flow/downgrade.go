package flow

import (
	"cmp"
	"io/fs"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/base/version"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/state"
)

// noDowngrade refuses an image that is older than the deployment that has written the node's data.
func noDowngrade(s *session, name string, previous *state.Deployment) treeCheck {
	return func(tree imageTree) error {
		// A damaged deployment can still tell which release it is.
		if root, err := s.store.Root(previous.Place); err == nil {
			if err := checkDistribution(name, tree.files, os.DirFS(root)); err != nil {
				return err
			}
		}
		return checkVersion(name, tree, previous.Info, s.treeOf(previous))
	}
}

// checkVersion compares the images' own versions. previousTree is nil if it cannot be read.
func checkVersion(name string, tree imageTree, previous deployment.Info, previousTree fs.FS) error {
	system := tree.system
	// Anybody who can push can move a tag, so a version that comes from a tag proves nothing.
	if system.VersionFromTag || previous.VersionFromTag || !version.Older(system.Version, previous.Version) {
		return nil
	}
	before, now := judge.FromOSRelease, judge.SourceOf(system.Version, tree.files)
	if previousTree != nil {
		before = judge.SourceOf(previous.Version, previousTree)
	}
	// Versions from different sources may count differently, as when an image first sets its own in os-release.
	if before == judge.FromBase || now == judge.FromBase || before == judge.FromLabel && now == judge.FromOSRelease {
		return nil
	}
	return refuseDowngrade(name, "version "+system.Version, previous.Version)
}

// checkDistribution refuses an older release of the same distribution, whatever the image's
// own version is, because its programs would find data that newer ones have written.
func checkDistribution(name string, tree, previous fs.FS) error {
	before, now := judge.FilesOf(previous).Release(), judge.FilesOf(tree).Release()
	if before["ID"] != now["ID"] || !version.Older(now["VERSION_ID"], before["VERSION_ID"]) {
		return nil
	}
	describe := func(release map[string]string) string {
		return text.Line(text.Clip(cmp.Or(release["ID"], "linux")+" "+release["VERSION_ID"], judge.MaxLabel))
	}
	return refuseDowngrade(name, describe(now), describe(before))
}

func refuseDowngrade(name, to, from string) error {
	return fault.Refused.Errorf(reason.Downgrade, "%s is %s, a downgrade from %s: if that is meant, add --allow-downgrade", name, to, from)
}
