package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/config/channel"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/persist/rescue"
)

// resolve looks the tag up, once, and verifies the signature as the node's settings require.
func resolve(ctx context.Context, s *session, request Request) (*candidate, error) {
	settings, etc, err := s.config()
	if err = cmp.Or(err, rescue.CheckTrustLock(settings)); err != nil {
		return nil, err
	}
	if settings, err = withOwnTrustFiles(s, settings, etc); err != nil {
		return nil, err
	}
	if request.Image == "" && !request.Reinstall {
		settings = settings.ForTracked()
	}
	inUse, root := s.InUse().Info, s.rootOf(s.InUse())
	if request, err = nameImage(ctx, request, settings, inUse); err != nil {
		return nil, err
	}
	// A setting that the configuration does not mention keeps its value. Otherwise a lost
	// configuration file could take away the node's console, or hide its data.
	if settings.KernelArgs == nil {
		settings.KernelArgs = inUse.KernelArgs
	}
	if settings.Persist == nil {
		settings.Persist = inUse.Persist
	}
	data, err := s.openData()
	if err != nil {
		return nil, err
	}
	c, err := openImage(ctx, s.node, request, settings, etc, s.hardware(), inUse.VariantAt(root))
	if err != nil {
		return nil, noteUnopened(s, request, err)
	}
	c.info.Parent, c.info.Defaults, c.info.Adopted = s.Current().Info.ID, inUse.Defaults, s.adoption != nil
	// A disk for another architecture keeps the osupgrade that it has.
	if c.binary == "" && root != "" {
		c.binary = filepath.Join(root, deployment.Binary)
	}
	if err := verifyUnderEarlierSettings(ctx, s, data, c, request); err != nil {
		return nil, errors.Join(noteUnopened(s, request, err), c.image.Close())
	}
	return c, nil
}

// nameImage completes a request that names no image.
func nameImage(ctx context.Context, request Request, c config.Config, inUse deployment.Info) (_ Request, err error) {
	if request.Image == "" && request.Reinstall {
		request.Image, request.Name = inUse.Pinned, inUse.Image
	}
	if request.Image == "" {
		request.Image, err = new(channel.Reader).Tracked(ctx, c, ImageOptions(c), channel.Running{Image: inUse.Image, Version: inUse.Version})
	}
	if request.Image == "" && err == nil {
		err = fault.Usage.Errorf(reason.NoImage, "no image is tracked: name one, or set image in /etc/osupgrade/config.yaml")
	}
	return request, err
}

// verifyUnderEarlierSettings checks an unsigned image against the trust settings of
// each /etc whose changes no deployment has taken over. Damage that puts the node back
// on an older /etc must not turn signature checks off.
func verifyUnderEarlierSettings(ctx context.Context, s *session, data persist.Dir, c *candidate, request Request) error {
	if len(c.info.Signers) > 0 {
		return nil
	}
	names, err := aside.On(data).StrandedEtcs(&s.State)
	if request.onlyLooks && errors.Is(err, fs.ErrPermission) {
		return nil // the upgrade itself runs as root, and will check
	}
	for _, name := range names {
		if err := verifyUnder(ctx, s, c, filepath.Join(string(data), name)); err != nil {
			return fmt.Errorf("under the settings in %s on the data partition, which this node used before: %w; name settings with --config, or see osupgrade doctor", name, err)
		}
	}
	return err
}

func verifyUnder(ctx context.Context, s *session, c *candidate, etc string) error {
	earlier, err := s.node.Config(etc)
	if err != nil {
		return err
	}
	settings := c.settings
	settings.Trust = earlier.Trust
	if settings, err = withOwnTrustFiles(s, settings, etc); err != nil {
		return err
	}
	img, err := c.verifyImage(ctx, c.info.Pinned, settings, etc)
	if err != nil {
		return err
	}
	return img.Close()
}
