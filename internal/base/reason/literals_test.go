package reason_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/osupgrade/osupgrade/"

// wordTypes hold the words that other programs match on.
var wordTypes = []string{
	module + "internal/base/reason.Code",
	module + "internal/finding.Check",
	module + "internal/state.EventKind",
	module + "pkg/node/api.Failure",
	module + "pkg/node/api.Outcome",
	module + "pkg/reboot.Reason",
}

// Go converts a literal to any string type, so the compiler accepts a misspelt reason.
func TestWordsAreConstants(t *testing.T) {
	c := newChecker(t)
	for _, p := range c.packages {
		if !strings.HasPrefix(p.ImportPath, module) {
			continue
		}
		var files []*ast.File
		for _, name := range p.GoFiles {
			files = append(files, c.parse(t, filepath.Join(p.Dir, name), nil))
		}
		for _, l := range c.literals(t, p.ImportPath, files...) {
			t.Errorf("%s: use a constant in place of %s", c.files.Position(l.Pos()), l.Value)
		}
	}

	t.Run("each kind of literal is found", func(t *testing.T) {
		found := c.literals(t, module+"sample", c.parse(t, "sample.go", `package sample
			import ("`+module+`internal/base/fault"; "`+module+`pkg/node/api")
			const allowed api.Outcome = "constant"
			func f(r api.Result) bool {
				r = api.Result{Outcome: "one", Reason: "two", Message: "text"}
				r.Message, r.Reason = "text", "three"
				return fault.Has(fault.Usage.Errorf("four", "text"), "five") || r.Reason == "six" || r.Reason == ""
			}`))
		if len(found) != 6 {
			t.Errorf("found %d literals, want 6", len(found))
		}
	})
}

type listedPackage struct {
	ImportPath, Dir, Export string
	GoFiles                 []string
}

// checker type-checks the product's source against the compiled packages that it imports.
type checker struct {
	packages map[string]listedPackage
	files    *token.FileSet
	imports  types.Importer
}

func newChecker(t *testing.T) *checker {
	list := exec.CommandContext(t.Context(), "go", "list", "-tags=containers_image_openpgp", "-deps", "-export", "-json=ImportPath,Dir,Export,GoFiles", module+"cmd/osupgrade")
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	c := &checker{packages: map[string]listedPackage{}, files: token.NewFileSet()}
	for decoder := json.NewDecoder(bytes.NewReader(out)); ; {
		var p listedPackage
		if err := decoder.Decode(&p); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		c.packages[p.ImportPath] = p
	}
	c.imports = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(c.packages[path].Export) })
	return c
}

func (c *checker) parse(t *testing.T, name string, source any) *ast.File {
	file, err := parser.ParseFile(c.files, name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// literals lists the literals outside of constant declarations that have one of wordTypes,
// or that meet a Reason field of pkg/node/api, which is a plain string.
func (c *checker) literals(t *testing.T, path string, files ...*ast.File) (found []*ast.BasicLit) {
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}, Uses: map[*ast.Ident]types.Object{}}
	if _, err := (&types.Config{Importer: c.imports}).Check(path, c.files, files, info); err != nil {
		t.Fatal(err)
	}
	add := func(e ast.Expr) {
		if l, ok := e.(*ast.BasicLit); ok && l.Value != `""` && !slices.Contains(found, l) {
			found = append(found, l)
		}
	}
	meets := func(field, value ast.Expr) {
		if selector, ok := field.(*ast.SelectorExpr); ok {
			field = selector.Sel
		}
		if name, ok := field.(*ast.Ident); ok && name.Name == "Reason" && info.Uses[name].Pkg().Path() == module+"pkg/node/api" {
			add(value)
		}
	}
	for _, file := range files {
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.GenDecl:
				return n.Tok != token.CONST
			case *ast.BasicLit:
				if kind := info.TypeOf(n); kind != nil && slices.Contains(wordTypes, types.Unalias(kind).String()) {
					add(n)
				}
			case *ast.KeyValueExpr:
				meets(n.Key, n.Value)
			case *ast.BinaryExpr:
				if n.Op != token.ADD {
					meets(n.X, n.Y)
				}
			case *ast.AssignStmt:
				for i, value := range n.Rhs {
					meets(n.Lhs[i], value)
				}
			}
			return true
		})
	}
	return found
}
