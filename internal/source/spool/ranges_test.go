package spool_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/source/spool"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// alphabet is a blob that notes what was fetched of it.
type alphabet struct {
	unpack.Blob
	fetched strings.Builder
}

func (a *alphabet) OpenSpans(_ context.Context, spans []unpack.Span) (io.ReadCloser, error) {
	var data string
	for _, s := range spans {
		data += "abcdefghijklmnopqrstuvwxyz"[s.Offset:][:s.Length]
	}
	return io.NopCloser(io.TeeReader(strings.NewReader(data), &a.fetched)), nil
}

func TestRangesAreFetchedOnce(t *testing.T) {
	// The spool minds how full its filesystem is.
	testenv.NeedRoot(t)
	dir := t.TempDir()
	testenv.Check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
	defer func() { testenv.Check(t, unix.Unmount(dir, 0)) }()

	blob, d := new(alphabet), digest.FromString("blob")
	for _, want := range []string{"bcdk", "bcdklm", "bcdklm"} {
		r, err := spool.Open(dir, []digest.Digest{d}, false).ReadRanges(t.Context(), d, []unpack.Span{{Offset: 1, Length: 3}, {Offset: 10, Length: 3}}, blob)
		testenv.Check(t, err)
		got, err := io.ReadAll(io.LimitReader(r, int64(len(want))))
		testenv.Check(t, err)
		testenv.Check(t, r.Close())
		if string(got) != want || blob.fetched.String() != want {
			t.Errorf("want %q, read %q, and have fetched %q", want, got, blob.fetched.String())
		}
	}
}
