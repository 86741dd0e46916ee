package bench

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/time/rate"

	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// asBuilt is a root as one gzip layer. With plainInitramfs that file is left uncompressed.
func (l *lab) asBuilt(root debian.Recipe, plainInitramfs bool) *layer {
	name := fmt.Sprintf("%s-plain-initramfs-%v", filepath.Base(l.tarOf(root)), plainInitramfs)
	return l.layer(name, asGzip, func(to io.Writer) error {
		w := tar.NewWriter(to)
		err := eachEntryOf(l.tarOf(root), func(h *tar.Header, content io.Reader, _ int64) error {
			if plainInitramfs && h.Typeflag == tar.TypeReg && strings.HasPrefix(path.Clean(h.Name), "boot/initrd.img") {
				z, err := zstd.NewReader(content, zstd.WithDecoderConcurrency(1))
				if err != nil {
					return err
				}
				cpio, err := io.ReadAll(z)
				if err != nil {
					return err
				}
				h.Size, content = int64(len(cpio)), bytes.NewReader(cpio)
			}
			return put(w, h, content)
		})
		return errors.Join(err, w.Close())
	})
}

func (l *lab) delta(name, old, now string) contender {
	return contender{name, func() sample { return l.timed("", l.program, "delta", "--tls-verify=false", old, now) }}
}

// The update is what Debian has published since its last point release, so it differs from month to month.
func BenchmarkSecurityUpdate(b *testing.B) {
	l := newLab(b)
	patched, plainPatched := l.asBuilt(debian.Node, false), l.asBuilt(debian.Node, true)
	old, now := l.push("1", l.asBuilt(debian.Unpatched, false)), l.push("2", patched)
	plainOld, plainNow := l.push("1-plain", l.asBuilt(debian.Unpatched, true)), l.push("2-plain", plainPatched)
	slots, snapshots := l.installed("ab", old), l.installed("snapshot", old)
	shared := newLimiter(20e6 / 8)
	slow := l.through(l.throttle(func() *rate.Limiter { return shared }), now)

	// The limiter sets this time, so once is enough.
	full := l.race("A real security update at 20 Mbit/s, with no delta", 1, l.upgrade("A/B", slots, slow))[0]
	made := l.race("Making its delta", 1, l.delta("as Debian builds it", old, now), l.delta("initramfs uncompressed", plainOld, plainNow))
	results := l.race("The update with its delta", 3,
		l.upgrade("A/B, 20 Mbit/s", slots, slow),
		l.upgrade("A/B", slots, now),
		l.upgrade("snapshots", snapshots, now),
		l.upgrade("A/B, initramfs uncompressed", l.installed("ab", plainOld), plainNow))
	fmt.Printf("Fetched %.1f of %.1f MiB, and with the initramfs uncompressed %.1f of %.1f\n",
		mib(results[0].fetched), mib(patched.Length), mib(results[3].fetched), mib(plainPatched.Length))
	atMost("percent of the layer fetched", 100*float64(results[0].fetched)/float64(patched.Length), 25)
	atMost("the same, with the initramfs uncompressed", 100*float64(results[3].fetched)/float64(plainPatched.Length), 15)
	atMost("share of a full pull's time at 20 Mbit/s", ratio(results[0].wall, full.wall), 0.33)
	atMost("seconds to make the delta", max(made[0].wall, made[1].wall).Seconds(), 180)
	atMost("peak MiB to make it", mib(max(made[0].peak, made[1].peak)), 2048)
}
