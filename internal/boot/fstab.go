package boot

import (
	"os"
	"path"
	"slices"
	"strings"
)

// ownMounts lists where the node's fstab mounts something at boot and the image's
// does not. The image's lines describe the machine that it was built on.
func ownMounts(nodeFstab, imageFstab string) []string {
	image := mountsIn(imageFstab)
	var points []string
	for _, m := range mountsIn(nodeFstab) {
		if !slices.Contains(image, m) {
			points = append(points, m.point)
		}
	}
	return points
}

type fstabMount struct{ source, point string }

// mountsIn leaves it to systemd to say that the file cannot be read.
func mountsIn(fstab string) (mounts []fstabMount) {
	text, _ := os.ReadFile(fstab)
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		if len(fields) > 3 {
			options := strings.Split(fields[3], ",")
			if slices.Contains(options, "noauto") && !slices.Contains(options, "x-systemd.automount") {
				continue
			}
		}
		mounts = append(mounts, fstabMount{fields[0], path.Clean(fields[1])})
	}
	return mounts
}
