package oci

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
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

// Resolve asks for ref once, and goes on by digest.
func Resolve(ctx context.Context, src Source, ref, arch string) (Chain, error) {
	var chain Chain
	for range maxIndexDepth + 1 {
		doc, err := Fetch(ctx, src, ref)
		if err != nil {
			return nil, err
		}
		if chain = append(chain, doc); !doc.IsIndex() {
			return chain, nil
		}
		next, err := choose(doc.Manifests, arch)
		if err != nil {
			return nil, err
		}
		ref = next.Digest.String()
	}
	return nil, fault.Refused.Errorf("limit", "the image's indexes nest past the limit on index depth, %d", maxIndexDepth)
}

// choose is ours because containers/image picks by this machine's variant, and
// fails on an index whose only build for the processor has another one.
func choose(entries []v1.Descriptor, arch string) (v1.Descriptor, error) {
	var matching, unlabelled []v1.Descriptor
	var others []string
	for _, e := range entries {
		switch p := e.Platform; {
		case p == nil:
			unlabelled = append(unlabelled, e)
		case p.OS == "linux" && p.Architecture == arch:
			matching = append(matching, e)
		case p.OS != "unknown": // BuildKit lists its attestations so
			others = append(others, p.OS+"/"+p.Architecture)
		}
	}
	if len(matching) > 0 {
		return slices.MinFunc(matching, preference), nil
	}
	if len(unlabelled) > 0 {
		return unlabelled[0], nil
	}
	slices.Sort(others)
	return v1.Descriptor{}, fault.Refused.Errorf("wrong-platform", "the image has no build for linux/%s, only for: %s",
		arch, text.Line(text.Clip(cmp.Or(strings.Join(slices.Compact(others), ", "), "nothing"), 200)))
}

// preference puts first the variant that runs on every processor, and then the
// zstd twin that podman and skopeo can add to an index.
func preference(a, b v1.Descriptor) int {
	const zstd = "io.github.containers.compression.zstd"
	return cmp.Or(cmp.Compare(variant(a), variant(b)), cmp.Compare(b.Annotations[zstd], a.Annotations[zstd]))
}

func variant(d v1.Descriptor) string {
	if v := d.Platform.Variant; v != "v1" && v != "v8" {
		return v
	}
	return ""
}
