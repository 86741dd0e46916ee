package imagefile

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/source/delta"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// originAnnotation is where containerd and Docker keep an image's full name.
const originAnnotation = "io.containerd.image.name"

// Choice picks one of a file's images. The zero value picks the only one.
type Choice struct {
	Name   string // a tag, or @N for the entry at that position
	Digest digest.Digest
}

func (c Choice) position() (int, bool) {
	number, ok := strings.CutPrefix(c.Name, "@")
	n, err := strconv.Atoi(number)
	return n, ok && err == nil && n >= 0
}

func (f *File) readLayout(ctx context.Context, c Choice) error {
	raw, err := f.readDocument(v1.ImageIndexFile, "")
	if errors.Is(err, fs.ErrNotExist) {
		return fault.Failed.Errorf(reason.NotFound, "%s is not an OCI layout: it has no %s", f.name, v1.ImageIndexFile)
	}
	if err != nil {
		return err
	}
	index, err := oci.Parse(raw)
	if err != nil {
		return err
	}
	f.entries = index.Manifests
	f.openDelta(ctx)
	entry, err := f.choose(ctx, c)
	if err != nil {
		return err
	}
	f.Digest, f.Tag, f.Origin = entry.Digest, entry.Annotations[v1.AnnotationRefName], entry.Annotations[originAnnotation]
	return nil
}

// openDelta makes a file that holds only a delta look like an archive of the delta's target image.
func (f *File) openDelta(ctx context.Context) {
	if len(f.entries) != 1 {
		return
	}
	// Ignore an error here: it is reported when the entry is chosen.
	if doc, err := oci.Fetch(ctx, f, f.entries[0].Digest.String()); err == nil {
		if d, ok := delta.Of(doc); ok {
			f.entries, f.delta = append(d.Entries(), doc.Descriptor()), &d
		}
	}
}

func (f *File) tagged(tag string) (v1.Descriptor, bool) {
	for _, e := range f.entries {
		if e.Annotations[v1.AnnotationRefName] == tag {
			return e, true
		}
	}
	return v1.Descriptor{}, false
}

var attachmentTag = regexp.MustCompile(`^sha\d+-[0-9a-f]{64,}(\.\w+)?$`)

func (f *File) choose(ctx context.Context, c Choice) (v1.Descriptor, error) {
	entry, ok := f.tagged(c.Name)
	ok = ok && c.Name != ""
	if n, numbered := c.position(); numbered && n < len(f.entries) {
		entry, ok = f.entries[n], true
	}
	if c.Digest != "" && entry.Digest != c.Digest {
		if i := slices.IndexFunc(f.entries, func(e v1.Descriptor) bool { return e.Digest == c.Digest }); i >= 0 {
			return f.entries[i], nil
		}
		return v1.Descriptor{Digest: c.Digest}, nil
	}
	if ok || c.Digest != "" {
		return entry, nil
	}
	// Signatures are entries too, and do not make the choice ambiguous.
	var images []v1.Descriptor
	var names []string
	for i, e := range f.entries {
		subject, err := f.subjectOf(ctx, e)
		if err != nil {
			return v1.Descriptor{}, err
		}
		if tag := e.Annotations[v1.AnnotationRefName]; !attachmentTag.MatchString(tag) && subject == "" {
			images, names = append(images, e), append(names, cmp.Or(tag, "@"+strconv.Itoa(i)))
		}
	}
	if c.Name == "" && len(images) == 1 {
		return images[0], nil
	}
	return v1.Descriptor{}, f.noChoice(c, names)
}

func (f *File) noChoice(c Choice, names []string) error {
	list := text.Line(text.Clip(cmp.Or(strings.Join(names, ", "), "nothing"), 300))
	if c.Name == "" && len(names) > 1 {
		return fault.Usage.Errorf(reason.BadName, "%s holds several images: add a colon and one of %s", f.name, list)
	}
	return fault.Failed.Errorf(reason.NotFound, "%s has no image %q; it holds: %s", f.name, c.Name, list)
}
