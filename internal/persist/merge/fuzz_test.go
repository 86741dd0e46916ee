package merge

import (
	"archive/tar"
	"bytes"
	"maps"
	"strings"
	"testing"
)

func FuzzMergeAccounts(f *testing.F) {
	f.Add("sudo:x:27:a\n", "sudo:x:27:a,b\n# note\n", "sudo:x:28:\nnew:x:1:")
	f.Add("", "a:1\na:2\n\n+\n", "a:3\r\n:::")
	f.Fuzz(func(t *testing.T, base, node, next string) {
		parse := func(text string) lines { return parseLines([]byte(text), false) }
		b, n, x := parse(base), parse(node), parse(next)
		merged := func(b, n, x lines) map[lineKey]string {
			m := merger{accounts: &accountMerge{files: map[string]lineSides{"group": {b, n, x}}}}
			result, _ := m.mergeAccountLines("group")
			return parse(string(result.bytes())).text
		}
		if !maps.Equal(merged(b, n, b), n.text) {
			t.Error("an unchanged image changed the node's accounts")
		}
		if !maps.Equal(merged(b, b, x), x.text) {
			t.Error("an untouched file did not follow the image")
		}
		got := merged(b, n, x)
		for key, line := range n.text {
			if line != b.text[key] && got[lineKey{name: key.name}] == "" {
				t.Errorf("the node's account %q was lost", key.name)
			}
		}
	})
}

func FuzzDecodeChanges(f *testing.F) {
	for _, name := range []string{"d/f", "d/..", "../f", "/f", "d/l/f"} {
		var buf bytes.Buffer
		tw := tar.NewWriter(&buf)
		for _, h := range []tar.Header{{Name: "d", Typeflag: tar.TypeDir}, {Name: "d/l", Typeflag: tar.TypeSymlink, Linkname: "/"}, {Name: name}} {
			if err := tw.WriteHeader(&h); err != nil {
				f.Fatal(err)
			}
		}
		f.Add(buf.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		root, err := decodeTar(data)
		if err != nil {
			return
		}
		_ = root.each(func(e *entry) error {
			for name := range e.children {
				if !e.isDir() || name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
					t.Errorf("the name %q could lead out of the tree", name)
				}
			}
			return nil
		})
	})
}
