package imagefile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/image/v5/pkg/compression"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// readDocker reads an archive from `docker save`. That has no image manifest, so it builds one, which is the
// same each time.
func (f *File) readDocker(ctx context.Context, c Choice) error {
	raw, err := f.readDocument("manifest.json", "")
	if errors.Is(err, fs.ErrNotExist) {
		return fault.Usage.Errorf(reason.BadName, "%s is not a Docker archive, since it has no manifest.json: try oci-archive:%[1]s", f.name)
	}
	if err != nil {
		return err
	}
	var count []struct{}
	var images tarball.Manifest
	if err := json.Unmarshal(raw, &count); err != nil || len(count) > oci.MaxIndexEntries {
		return damaged(f.name, cmp.Or(err, errors.New("it lists too many images")))
	}
	if err := json.Unmarshal(raw, &images); err != nil {
		return damaged(f.name, err)
	}
	image, err := f.chooseDocker(images, c)
	if err != nil {
		return err
	}
	if err := f.makeManifest(ctx, image); err != nil {
		return err
	}
	if c.Digest != "" && c.Digest != f.Digest {
		return fault.Failed.Errorf(reason.NotFound, "%s now holds %s, not %s", f.name, f.Digest, c.Digest)
	}
	return nil
}

func (f *File) chooseDocker(images tarball.Manifest, c Choice) (tarball.Descriptor, error) {
	position, numbered := c.position()
	var names []string
	for i, image := range images {
		chosen := numbered && i == position || c.Name == "" && len(images) == 1
		for _, name := range image.RepoTags {
			names = append(names, name)
			if tagged := normalize(name); tagged != nil && (chosen || tagged == normalize(c.Name)) {
				f.Tag = tagged.Tag()
				return image, nil
			}
		}
		if chosen {
			return image, nil
		}
		if len(image.RepoTags) == 0 {
			names = append(names, "@"+strconv.Itoa(i))
		}
	}
	return tarball.Descriptor{}, f.noChoice(c, names)
}

func normalize(name string) reference.NamedTagged {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return nil
	}
	tagged, _ := reference.TagNameOnly(named).(reference.NamedTagged)
	return tagged
}

func (f *File) makeManifest(ctx context.Context, image tarball.Descriptor) error {
	if len(image.Layers) > oci.MaxLayers {
		return oci.TooManyLayers(len(image.Layers))
	}
	config, err := f.describe(ctx, image.Config, "")
	if err != nil {
		return err
	}
	config.MediaType = v1.MediaTypeImageConfig
	raw, err := oci.ReadBlob(ctx, f, config, "config", oci.MaxConfigSize)
	if err != nil {
		return err
	}
	parsed, err := oci.ParseConfig(raw, len(image.Layers))
	if err != nil {
		return err
	}
	m := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Config: config}
	for i, name := range image.Layers {
		layer, err := f.describe(ctx, name, parsed.RootFS.DiffIDs[i])
		if err != nil {
			return err
		}
		m.Layers = append(m.Layers, layer)
	}
	f.made, err = json.Marshal(m)
	f.Digest = digest.FromBytes(f.made)
	return err
}

// describe returns a member's descriptor. It need not hash an uncompressed layer, whose digest is its diff id.
func (f *File) describe(ctx context.Context, name string, diffID digest.Digest) (v1.Descriptor, error) {
	m, err := f.open(name)
	if err != nil {
		return v1.Descriptor{}, damaged(f.name, fmt.Errorf("%.100q: %w", name, err))
	}
	defer m.Close()
	desc := v1.Descriptor{MediaType: v1.MediaTypeImageLayer, Digest: diffID, Size: m.Size()}
	format, decompress, _, err := compression.DetectCompressionFormat(io.NewSectionReader(m, 0, m.Size()))
	if decompress != nil {
		desc.MediaType, desc.Digest = desc.MediaType+"+"+format.Name(), ""
	}
	if err == nil && desc.Digest == "" {
		desc.Digest, err = digest.FromReader(cancellable(ctx, m))
	}
	if err == nil {
		// From here on it is found by its digest, as in a layout.
		_, offset, size := m.Outer()
		f.archive.members["/"+blobPath(desc.Digest)] = location{offset: offset, size: size}
	}
	return desc, err
}
