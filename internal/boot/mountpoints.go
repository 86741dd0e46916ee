package boot

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
)

// mountPoints says where systemd is going to mount something at boot. If init mounted
// something there, systemd would take that for the mount it was to make.
type mountPoints struct {
	all []string
	// own leaves out what comes from the image, which may describe the machine that it was built on.
	own []string
}

func findMountPoints(nodeEtc, imageRoot string) (points mountPoints) {
	image := mountsIn(filepath.Join(imageRoot, "etc"), imageRoot)
	for _, m := range mountsIn(nodeEtc, imageRoot) {
		points.all = append(points.all, m.point)
		if !slices.Contains(image, m) {
			points.own = append(points.own, m.point)
		}
	}
	return points
}

// plannedMount is one such mount. Its source is the first field of an fstab line, or the text of a mount unit.
type plannedMount struct{ source, point string }

// mountsIn skips a file that cannot be read, which systemd will report.
func mountsIn(etc, imageRoot string) []plannedMount {
	return append(fstabMounts(filepath.Join(etc, "fstab")),
		unitMounts(filepath.Join(etc, "systemd/system"), filepath.Join(imageRoot, "usr/lib/systemd/system"))...)
}

func fstabMounts(file string) (mounts []plannedMount) {
	text, _ := os.ReadFile(file)
	for _, e := range fstab.Parse(string(text)) {
		if !e.Has("noauto") || e.Has("x-systemd.automount") {
			mounts = append(mounts, plannedMount{e.Source, e.Point})
		}
	}
	return mounts
}

// unitMounts finds the enabled mount and automount units. The first directory overrides the second.
func unitMounts(dirs ...string) (mounts []plannedMount) {
	for _, dir := range dirs {
		for _, pattern := range []string{"*.wants/*.*mount", "*.requires/*.*mount"} {
			links, _ := fs.Glob(os.DirFS(dir), pattern)
			for _, link := range links {
				name := strings.TrimSuffix(path.Base(link), path.Ext(link))
				if text := unitText(name+".mount", dirs); text != "" {
					mounts = append(mounts, plannedMount{text, unit.UnitNamePathUnescape(name)})
				}
			}
		}
	}
	return mounts
}

// unitText is empty for a unit that is masked or gone.
func unitText(name string, dirs []string) string {
	for _, dir := range dirs {
		if text, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
			return string(text)
		}
	}
	return ""
}
