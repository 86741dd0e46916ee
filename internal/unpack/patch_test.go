package unpack

import (
	"context"
	"errors"
	"io"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
)

// failingBlob fails as it is opened.
type failingBlob func(context.Context) error

func (f failingBlob) Open(ctx context.Context, _ int64) (io.ReadCloser, error) { return nil, f(ctx) }

func TestAnUnprovedPatchAnswersForWhatItMayHaveUsedUp(t *testing.T) {
	for failure, blamed := range map[error]bool{pastLimit("too much"): true, unix.ENOSPC: true, malformed(io.ErrUnexpectedEOF): false} {
		begun := make(chan struct{})
		patched, other := layer(t, file("a", "a")), layer(t, file("b", "b"))
		patched.Patch = &Patch{Size: 1, Blob: failingBlob(func(ctx context.Context) error { close(begun); <-ctx.Done(); return ctx.Err() })}
		other.Blob = failingBlob(func(context.Context) error { <-begun; return failure })
		_, err := Extract(t.Context(), t.TempDir(), []Layer{patched, other}, Options{Workers: 2})
		_, ofPatch := errors.AsType[*PatchError](err)
		if stands := errors.Is(err, fault.Refused) || errors.Is(err, unix.ENOSPC); ofPatch != blamed || stands == blamed {
			t.Errorf("after %v, got %v", failure, err)
		}
	}
}
