package flow

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// ImageOptions says how the configuration wants images fetched and verified.
func ImageOptions(c config.Config) image.Options {
	c.ApplyProxy()
	trust := image.Trust{Keys: c.Trust.Keys, Policy: c.Trust.Policy, Root: c.PolicyRoot()}
	for _, id := range c.Trust.Keyless {
		trust.Keyless = append(trust.Keyless, image.Identity(id))
	}
	registries, named := c.InsecureRegistries()
	return image.Options{Trust: trust, AuthFile: c.AuthFile, Insecure: named, InsecureRegistries: registries, LimitRate: c.LimitRate}
}

// ExtractOptions says how the configuration wants images unpacked.
func ExtractOptions(c config.Config, progress func(image.Progress)) image.ExtractOptions {
	return image.ExtractOptions{Workers: c.Workers, LowMemory: c.LowMemory, Progress: progress}
}

// WarnUnsigned says so if nothing has asked for the image's signature.
func WarnUnsigned(about image.Info) {
	if len(about.Signers) == 0 {
		logrus.Warn(about.Name + " is taken as unsigned: no key or policy asks for a signature")
	}
}

// Inspect gives each verdict of an upgrade that depends on the image alone.
func Inspect(ctx context.Context, img *image.Image, o image.ExtractOptions) (system *image.System, err error) {
	o.Skip, o.Portable = deployment.Skip, true
	err = img.Scan(ctx, o, func(s *image.System, tree fs.FS) error {
		system = s
		_, err := takeSystem(&deployment.Info{Init: s.Init}, s, tree)
		return err
	})
	return system, err
}

// Extract is the pipeline alone: it leaves the image's tree in dir, flushed. It
// makes a dir that is missing.
func Extract(ctx context.Context, img *image.Image, dir string, o image.ExtractOptions) (api.Result, error) {
	_, err := os.Lstat(dir)
	created := errors.Is(err, fs.ErrNotExist)
	if created {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return api.Result{}, fault.Usage.Wrap(reason.BadDirectory, err)
	}
	stats, err := img.Extract(ctx, dir, o)
	if err != nil && created {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	if err != nil {
		return api.Result{}, err
	}
	logrus.Info("flushing the files to the disk")
	about := img.Info()
	return api.Result{
		Outcome: api.Extracted, Reason: string(reason.Extracted), Message: fmt.Sprintf("%s is extracted into %s", about.Name, dir),
		Image: about.Name, Digest: about.Digest, Bytes: bytesOf(stats),
	}, record.SyncFS(dir)
}

func bytesOf(stats image.Stats) *api.Bytes {
	return &api.Bytes{Fetched: stats.Fetched, Reused: stats.Reused, Written: stats.Written}
}
