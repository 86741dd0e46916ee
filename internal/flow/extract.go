package flow

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// Extract is the pipeline alone: it leaves the image's tree in dir, flushed. It
// makes a dir that is missing.
func Extract(ctx context.Context, img *image.Image, dir string, o image.ExtractOptions) (Result, error) {
	_, err := os.Lstat(dir)
	created := errors.Is(err, fs.ErrNotExist)
	if created {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return Result{}, fault.Usage.Wrap("bad-directory", err)
	}
	stats, err := img.Extract(ctx, dir, o)
	if err != nil && created {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	if err != nil {
		return Result{}, err
	}
	about := img.Info()
	return Result{
		Outcome: "extracted", Reason: "extracted", Message: fmt.Sprintf("%s is extracted into %s", about.Name, dir),
		Image: about.Name, Digest: about.Digest, Bytes: bytesOf(stats),
	}, record.SyncFS(dir)
}

func bytesOf(stats image.Stats) *Bytes {
	return &Bytes{Fetched: stats.Fetched, Reused: stats.Reused, Written: stats.Written}
}

// Unsigned is the warning for an image whose signature nothing asked for.
func Unsigned(about image.Info) string {
	return about.Name + " is taken as unsigned: no key or policy asks for a signature"
}
