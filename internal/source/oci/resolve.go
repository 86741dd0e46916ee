package oci

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Chain leads from what a name points at, through any indexes, to one
// platform's manifest. Each document holds the digest of the next, so a
// signature on any of them covers the last.
type Chain []*Document

// Manifest is the platform's manifest.
func (c Chain) Manifest() *Document { return c[len(c)-1] }

// Fetch reads one document, by tag or digest.
func Fetch(ctx context.Context, src Source, ref string) (*Document, error) {
	raw, err := src.Manifest(ctx, ref)
	if err != nil {
		return nil, err
	}
	doc, err := Parse(raw)
	if err == nil && IsDigest(ref) {
		doc.Digest = digest.Digest(ref)
	}
	return doc, err
}

// Wanted says which of an index's builds to take.
type Wanted struct {
	platform.Platform
	// MaxVariant is the highest variant that the processor can run, or "" if that is not known.
	MaxVariant string
}

// Runs reports whether the processor may be given this variant.
func (w Wanted) Runs(variant string) bool {
	return w.MaxVariant == "" || platform.Level(variant) <= platform.Level(w.MaxVariant)
}

// Resolve fetches ref once, and then follows indexes by digest to the wanted manifest. It also returns the
// variant that the index lists for that manifest.
func Resolve(ctx context.Context, src Source, ref string, want Wanted) (chain Chain, variant string, err error) {
	for range maxIndexDepth + 1 {
		doc, err := Fetch(ctx, src, ref)
		if err != nil {
			return nil, "", err
		}
		if chain = append(chain, doc); !doc.IsIndex() {
			return chain, variant, nil
		}
		next, err := choose(doc.Manifests, want)
		if err != nil {
			return nil, "", err
		}
		if ref = next.Digest.String(); next.Platform != nil {
			variant = next.Platform.Variant
		}
	}
	return nil, "", fault.Refused.Errorf(reason.Limit, "the image's indexes nest past the limit on index depth, %d", maxIndexDepth)
}

// choose picks an index's entry for the wanted platform. containers/image cannot do this: it picks by this
// machine's variant, and fails if the only build for the processor has another variant.
func choose(entries []v1.Descriptor, want Wanted) (v1.Descriptor, error) {
	var matching, unlabelled []v1.Descriptor
	var others []string
	for _, e := range entries {
		switch p := e.Platform; {
		case p == nil:
			unlabelled = append(unlabelled, e)
		case p.OS == "linux" && p.Architecture == want.Arch && want.Runs(p.Variant):
			matching = append(matching, e)
		case p.OS != "unknown": // BuildKit lists its attestations with that OS
			others = append(others, path.Join(p.OS, p.Architecture, p.Variant))
		}
	}
	if len(matching) > 0 {
		return slices.MinFunc(matching, want.preference), nil
	}
	if len(unlabelled) > 0 {
		return unlabelled[0], nil
	}
	slices.Sort(others)
	return v1.Descriptor{}, fault.Refused.Errorf(reason.WrongPlatform, "the image has no build for linux/%s, only for: %s",
		path.Join(want.Arch, want.MaxVariant), text.Line(text.Clip(cmp.Or(strings.Join(slices.Compact(others), ", "), "nothing"), 200)))
}

// preference orders builds: the wanted variant first, then lower ones from the highest down, then higher ones
// from the lowest up. For one variant it prefers the zstd copy that podman and skopeo can add.
func (w Wanted) preference(a, b v1.Descriptor) int {
	const zstd = "io.github.containers.compression.zstd"
	distance := func(d v1.Descriptor) float64 {
		below := platform.Level(w.Variant) - platform.Level(d.Platform.Variant)
		if below < 0 {
			return 100 - below
		}
		return below
	}
	return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(b.Annotations[zstd], a.Annotations[zstd]))
}
