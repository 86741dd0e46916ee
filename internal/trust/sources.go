package trust

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// Signatures finds the signatures of one image: at the source that has the image, and then at the later
// mirrors and the registry. It caches what it finds.
type Signatures struct {
	chain   oci.Chain
	finders []*finder
}

// FindSignatures sends no request yet. The chain must have come from the source.
func FindSignatures(source oci.Source, chain oci.Chain) *Signatures {
	sources := []oci.Source{source}
	if mirrored, ok := source.(interface{ EachSource() []oci.Source }); ok {
		sources = mirrored.EachSource()
	}
	s := &Signatures{chain: chain}
	for i, source := range sources {
		s.finders = append(s.finders, &finder{source: source, seen: map[search]*findings{}, fallback: i > 0})
	}
	return s
}

// searches yields each manifest at each source. It yields all the manifests at a mirror first, so that the
// registry is not contacted if the mirror has a signature.
func (s *Signatures) searches() iter.Seq2[*finder, *oci.Document] {
	return func(yield func(*finder, *oci.Document) bool) {
		for _, f := range s.finders {
			for _, doc := range s.chain {
				if !yield(f, doc) {
					return
				}
			}
		}
	}
}

// sources names them, for messages.
func (s *Signatures) sources() string {
	names := make([]string, len(s.finders))
	for i, f := range s.finders {
		names[i] = f.source.String()
	}
	return strings.Join(names, " or ")
}

// unreachable gives advice if a source behind the mirror did not answer.
func (s *Signatures) unreachable() string {
	for _, f := range s.finders {
		if f.failure != nil {
			return fmt.Sprintf("; if this machine can never reach %s, mark it blocked in registries.conf and copy the signatures to the mirror", f.source)
		}
	}
	return ""
}

// Attachments returns every signature, verified or not, for an export. If one source fails and another
// answers, it only warns.
func (s *Signatures) Attachments(ctx context.Context) ([]Attachment, error) {
	var all []Attachment
	var failures []error
	for _, f := range s.finders {
		found, err := f.attachments(ctx, s.chain)
		if all = append(all, found...); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) == len(s.finders) || ctx.Err() != nil {
		return nil, cmp.Or(context.Cause(ctx), cmp.Or(failures...))
	}
	for _, err := range failures {
		logrus.Warnf("the copy may lack signatures, since not every source could be asked: %v", err)
	}
	return joinAttachments(all)
}

// attachments returns all the signatures at this source. It retries the places where an earlier search failed.
func (f *finder) attachments(ctx context.Context, chain oci.Chain) (all []Attachment, err error) {
	f.failure = nil
	maps.DeleteFunc(f.seen, func(_ search, found *findings) bool { return found.err != nil && len(found.attachments) == 0 })
	for _, doc := range chain {
		for _, p := range []place{cosignTag, referrers, lookaside} {
			found := f.look(ctx, doc, p)
			all, err = append(all, found.attachments...), cmp.Or(err, found.err)
		}
	}
	return all, err
}

// joinAttachments drops duplicates. It merges the manifests that different sources hold under the same tag,
// since an archive can have each tag only once.
func joinAttachments(all []Attachment) (joined []Attachment, err error) {
	for _, a := range all {
		i := slices.IndexFunc(joined, func(b Attachment) bool {
			return a.Tag == b.Tag && (a.Tag != "" || a.Manifest.Digest == b.Manifest.Digest)
		})
		if i < 0 {
			joined = append(joined, a)
		} else if joined[i], err = joined[i].with(a); err != nil {
			return nil, err
		}
	}
	return joined, nil
}

// with adds the signatures of another attachment.
func (a Attachment) with(other Attachment) (Attachment, error) {
	a.Blobs = maps.Clone(a.Blobs)
	maps.Copy(a.Blobs, other.Blobs)
	layers := slices.Clone(a.Manifest.Layers)
	for _, layer := range other.Manifest.Layers {
		// Signers share the payload, and differ in this annotation.
		if !slices.ContainsFunc(layers, func(l v1.Descriptor) bool {
			return l.Digest == layer.Digest && l.Annotations[signatureAnnotation] == layer.Annotations[signatureAnnotation]
		}) {
			layers = append(layers, layer)
		}
	}
	if len(layers) == len(a.Manifest.Layers) {
		return a, nil
	}
	empty := v1.DescriptorEmptyJSON
	a.Blobs[empty.Digest] = empty.Data
	raw, err := json.Marshal(v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Config: empty, Layers: layers})
	if err == nil {
		a.Manifest, err = oci.Parse(raw)
	}
	return a, err
}
