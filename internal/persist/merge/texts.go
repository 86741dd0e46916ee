package merge

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// maxText is the size of the largest file whose lines are compared.
const maxText = 1 << 20

// Texts lists the node's changes at or below some clean, absolute paths, each with its two versions.
func (l Local) Texts(paths []string) (changes []api.Change, texts []api.Text, err error) {
	etc, shared, err := l.outcomes(choice{})
	if err != nil {
		return nil, nil, err
	}
	for _, o := range []outcome{etc, shared} {
		var shown []string
		for _, c := range o.changes {
			if subpath.Within(c.Path, paths...) {
				changes, shown = append(changes, c), append(shown, c.Path)
			} else if c.Kind == api.InUse && slices.ContainsFunc(paths, func(p string) bool { return subpath.Within(p, c.Path) }) {
				changes = append(changes, c)
				shown = append(shown, slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return !subpath.Within(p, c.Path) || o.find(o.next, p) == nil })...)
			}
		}
		slices.Sort(shown)
		for _, name := range slices.Compact(shown) {
			t, err := compareTexts(name, o.find(o.node, name), o.find(o.next, name))
			if err != nil {
				return nil, nil, err
			}
			texts = append(texts, t)
		}
	}
	return Sorted(changes, nil), texts, nil
}

func compareTexts(name string, node, image *entry) (api.Text, error) {
	t := api.Text{Path: name, Node: describe(node), Image: describe(image)}
	var sides [2][]byte
	for i, e := range []*entry{image, node} {
		if e.isFile() && e.size > maxText {
			t.NotShown = "it is larger than " + text.Bytes(maxText)
			return t, nil
		}
		var err error
		if sides[i], err = e.read(); err != nil {
			return t, err
		}
	}
	if slices.ContainsFunc(sides[:], func(data []byte) bool { return bytes.IndexByte(data, 0) >= 0 }) {
		t.NotShown = "it is not text"
		return t, nil
	}
	t.Diff = udiff.Unified("the image's", "this node's", string(sides[0]), string(sides[1]))
	return t, nil
}

func describe(e *entry) string {
	if e == nil {
		return "absent"
	}
	rights := fmt.Sprintf("mode %04o, owner %d:%d", e.mode&^unix.S_IFMT, e.uid, e.gid)
	for _, x := range e.xattrs {
		if x.Name != label {
			rights += ", " + x.Name
		}
	}
	switch kind := fileindex.TypeOf(&unix.Stat_t{Mode: e.mode}); kind {
	case fileindex.File:
		return fmt.Sprintf("file of %s, %s", text.Bytes(e.size), rights)
	case fileindex.Symlink:
		return "link to " + e.target
	default:
		return fmt.Sprintf("%s, %s", kind, rights)
	}
}
