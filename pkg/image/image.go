// Package image resolves, verifies, checks and extracts container images that hold an operating system. It knows
// nothing of disks.
//
// Open resolves the tag once and verifies the signature. Everything after that is fetched by digest and checked
// against it, so it does not matter if the tag moves.
//
// Mirrors, credentials, certificates and proxies are configured as for podman: with registries.conf, auth.json,
// certs.d and the proxy variables.
package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"go.podman.io/image/v5/docker/reference"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/source/imagefile"
	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/source/spool"
	"github.com/osupgrade/osupgrade/internal/trust"
)

// Options say how to reach an image, and whom to trust.
type Options struct {
	Trust Trust
	// AuthFile replaces the usual places for credentials. It is an auth.json, a
	// Docker config.json, or the directory of a mounted Kubernetes pull secret.
	AuthFile string
	// Insecure allows plain HTTP and any certificate for the image's registry. Its mirrors, and hosts that it
	// redirects to, still need a valid certificate unless registries.conf marks them insecure.
	Insecure bool
	// InsecureRegistries applies Insecure to an image in one of these registries, such as registry.example:5000.
	InsecureRegistries []string
	// LimitRate caps downloads, in bytes a second. 0 is no cap.
	LimitRate int64
	// Arch is the architecture, as in GOARCH. The default is that of this program.
	Arch string
	// Variant, such as v2, selects a build of Arch from an index. If the index lacks it, the nearest lower variant is
	// used, or else the nearest higher one. The default is the baseline variant.
	Variant string
	// MaxVariant, if set, is the highest variant that the processor supports. An image that needs more is refused.
	MaxVariant string
	// Patience is how long a connection may stall, 20 seconds by default. The waits between attempts scale with it.
	// The wait for the first byte of a manifest or a blob is 15 times as long.
	Patience time.Duration
}

// Info describes an image. Its text comes from the image, and is not escaped for a terminal.
type Info struct {
	// Name is as it was given. Repository is "" for a file.
	Name, Repository, Tag string
	// Digest is the digest of the platform manifest, and identifies the image.
	Digest, ConfigDigest string
	// Resolved is the digest that the name pointed at, as Head returns it: either Digest or that of an index.
	Resolved string
	// Pinned is a name that opens exactly this image again.
	Pinned string
	// Platform is what the image says it is for, such as linux/amd64.
	Platform string
	// Variant is the processor variant that the image needs, such as v2, or "".
	Variant string
	// Size is the total size of the layers as they are stored.
	Size   int64
	Layers int
	// Version is the OCI version label.
	Version string
	// MarkedBootable is true if a label says that this is an operating system.
	MarkedBootable bool
	// Signers is empty if Trust requires no signature. In that case none was checked.
	Signers []string
}

// Image is one platform's image, resolved and verified. It is not safe for concurrent use.
type Image struct {
	info       Info
	wanted     oci.Wanted
	source     oci.Source
	origin     reference.Named // its name in a registry, if that is known
	parallel   bool            // whether parallel ranges could help
	chain      oci.Chain
	signatures *trust.Signatures
	config     *oci.Config
	rawConfig  []byte

	patches patches
	// otherPatches start from images that are known only by their config's digest.
	otherPatches []v1.Descriptor

	// temporary is created on first use. resumes says that the spool in spoolDir holds downloads of an earlier run,
	// which may be damaged.
	temporary *spool.Spool
	spoolDir  string
	resumes   bool

	reads       readLog
	heads       heads
	scanned     *judge.Heads  // of the last scan of all layers
	drivers     judge.Drivers // of the last verdict
	overhead    int64         // bytes fetched that were not of layers
	unpacked    int64         // as the last Extract found
	preflighted bool
}

// Open resolves a name, verifies the signature, and reads the manifest and the
// config. A name is registry/repo:tag, repo@sha256:..., docker://..., oci:DIR:TAG,
// oci-archive:FILE or docker-archive:FILE. Any of them may end in @sha256:....
func Open(ctx context.Context, name string, o Options) (*Image, error) {
	l, err := parseName(name)
	if err != nil {
		return nil, err
	}
	verifier, err := trust.Load(o.Trust.settings())
	if err != nil {
		return nil, err
	}
	wanted := oci.Wanted{Platform: platform.Platform{Arch: cmp.Or(o.Arch, runtime.GOARCH), Variant: o.Variant}, MaxVariant: o.MaxVariant}
	img := &Image{info: Info{Name: name}, wanted: wanted, heads: heads{}}
	ref, err := img.connect(ctx, l, o)
	if err != nil {
		return nil, err
	}
	if err := img.load(ctx, l, ref, verifier); err != nil {
		return nil, errors.Join(err, img.Close())
	}
	return img, nil
}

// Head returns the digest that a name points at now, with a single manifest request. It verifies nothing. Compare
// the result with Info.Resolved to decide whether to call Open.
func Head(ctx context.Context, name string, o Options) (string, error) {
	l, err := parseName(name)
	if err != nil {
		return "", err
	}
	if l.named == nil {
		file, err := imagefile.Open(ctx, l.transport, l.path, l.choice)
		if err != nil {
			return "", err
		}
		return file.Digest.String(), file.Close()
	}
	if oci.IsDigest(l.ref()) {
		return l.ref(), nil
	}
	repo, err := l.openRegistry(o)
	if err != nil {
		return "", err
	}
	defer repo.Close()
	d, err := repo.Head(ctx, l.ref())
	if err != nil {
		return "", explainAbsence(err, l)
	}
	return d.String(), nil
}

// connect opens the source, and returns the reference to request from it.
func (i *Image) connect(ctx context.Context, l location, o Options) (ref string, err error) {
	if l.named != nil {
		i.origin, i.info.Repository, i.info.Tag = l.named, l.named.Name(), tagOf(l.named)
		i.parallel = o.LimitRate <= 0
		i.source, err = l.openRegistry(o)
		return l.ref(), err
	}
	file, err := imagefile.Open(ctx, l.transport, l.path, l.choice)
	if err != nil {
		return "", err
	}
	i.source, i.info.Tag = file, file.Tag
	if origin, err := reference.ParseNormalizedNamed(file.Origin); err == nil {
		i.origin = reference.TagNameOnly(origin)
	}
	return file.Digest.String(), nil
}

func explainAbsence(err error, l location) error {
	if l.named != nil && errors.Is(err, oci.ErrNotFound) {
		return fmt.Errorf("there is no image %s, so check the name and the tag: %w", l.named, err)
	}
	return err
}

func (i *Image) load(ctx context.Context, l location, ref string, verifier *trust.Verifier) (err error) {
	if i.chain, i.info.Variant, err = oci.Resolve(ctx, i.source, ref, i.wanted); err != nil {
		return explainAbsence(err, l)
	}
	i.signatures = trust.FindSignatures(i.source, i.chain)
	subject := trust.Subject{Signatures: i.signatures, Name: i.origin, Transport: l.transport, Path: l.path}
	if i.info.Signers, err = verifier.Verify(ctx, subject); err != nil {
		return err
	}
	m := i.chain.Manifest()
	if !m.IsImage() {
		return i.refuseArtifact(ctx)
	}
	if i.rawConfig, err = oci.ReadBlob(ctx, i.source, *m.Config, "config", oci.MaxConfigSize); err != nil {
		return err
	}
	if i.config, err = oci.ParseConfig(i.rawConfig, len(m.Layers)); err != nil {
		// Older ORAS gives its artifacts an empty config of an image's type.
		return cmp.Or(i.refuseRawPayload(ctx), err)
	}
	if slices.ContainsFunc(m.Layers, func(l v1.Descriptor) bool { return strings.HasSuffix(l.MediaType, "+encrypted") }) {
		return fault.Refused.Errorf(reason.EncryptedImage, "%s has encrypted layers, which are not supported: decrypt it with skopeo", i.info.Name)
	}
	i.describe(l)
	i.overhead = i.source.Fetched()
	return i.info.checkLengths()
}

func (i *Image) describe(l location) {
	m, labels, info := i.chain.Manifest(), i.config.Config.Labels, &i.info
	info.Digest, info.ConfigDigest = m.Digest.String(), m.Config.Digest.String()
	info.Resolved, info.Pinned = i.chain[0].Digest.String(), l.pin(i.chain[0].Digest)
	info.Platform = cmp.Or(i.config.OS, "linux") + "/" + cmp.Or(i.config.Architecture, i.wanted.Arch)
	info.Variant = text.Clip(platform.Higher(cmp.Or(info.Variant, i.config.Variant), i.config.Variant), 16)
	info.Layers = len(m.Layers)
	for _, layer := range m.Layers {
		info.Size += layer.Size
	}
	info.Version = cmp.Or(labels[v1.AnnotationVersion], m.Annotations[v1.AnnotationVersion])
	for _, label := range []string{"osupgrade.bootable", "containers.bootc", "ostree.bootable"} {
		info.MarkedBootable = info.MarkedBootable || slices.Contains([]string{"1", "true", "yes"}, strings.ToLower(labels[label]))
	}
}

// Info describes the image.
func (i *Image) Info() Info {
	info := i.info
	info.Signers = slices.Clone(info.Signers)
	return info
}

// Manifest returns the exact bytes of the platform manifest.
func (i *Image) Manifest() []byte { return bytes.Clone(i.chain.Manifest().Raw) }

// Config returns the exact bytes of the image's configuration.
func (i *Image) Config() []byte { return bytes.Clone(i.rawConfig) }

// Close releases the files and connections.
func (i *Image) Close() error {
	i.temporary.Discard()
	return i.source.Close()
}
