package bench

import (
	"bytes"
	standard "compress/gzip"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	klauspost "github.com/klauspost/compress/gzip"

	"github.com/osupgrade/osupgrade/internal/unpack/inflate"
)

func BenchmarkInflate(b *testing.B) {
	l := newLab(b)
	blob, err := os.ReadFile(l.sliced(1, asGzip)[0].path)
	check(l, err)
	decoders := []struct {
		name  string
		open  func(io.Reader) (io.Reader, error)
		times []time.Duration
	}{
		{name: "internal/unpack/inflate", open: func(r io.Reader) (io.Reader, error) { return inflate.NewReader(r), nil }},
		{name: "klauspost/compress", open: func(r io.Reader) (io.Reader, error) { return klauspost.NewReader(r) }},
		{name: "compress/gzip", open: func(r io.Reader) (io.Reader, error) { return standard.NewReader(r) }},
	}
	for range *rounds {
		for i, d := range decoders {
			z, err := d.open(bytes.NewReader(blob))
			check(l, err)
			decoders[i].times = append(d.times, l.cpuOf(func() { l.drain(z) }))
		}
	}
	fmt.Printf("\nInflating the Debian root, in MB for each second of CPU\n")
	for _, d := range decoders {
		slices.Sort(d.times)
		fmt.Printf("%-20s %.0f\n", d.name, float64(l.rootSize())/1e6/median(d.times).Seconds())
	}
	atLeast("times klauspost's speed", ratio(median(decoders[1].times), median(decoders[0].times)), 1.5)
}
