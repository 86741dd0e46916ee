package bench

import (
	"io"
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// BenchmarkLabels upgrades to one image, with and without the argument that turns SELinux off.
func BenchmarkLabels(b *testing.B) {
	l := newLab(b)
	image := l.push("selinux", l.layer("selinux", asGzip, func(to io.Writer) error {
		root, err := debian.SELinux.Tar(l.Context())
		if err != nil {
			return err
		}
		f, err := os.Open(root)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.Copy(to, f)
		return err
	}))
	for _, layout := range []string{"ab", "snapshot"} {
		results := l.race("Debian with its SELinux policy, on "+layout, *rounds,
			l.upgrade("with no labels", l.installed(layout, l.unrelated(), "--kernel-arg", "selinux=0"), image),
			l.upgrade("labelled", l.installed(layout, l.unrelated()), image))
		atMost("times as long with labels", ratio(results[1].wall, results[0].wall), 1.3)
	}
}
