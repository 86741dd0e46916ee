package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// story is what runs as one process, with one log.
type story struct {
	dir  string // of the package, relative to the checkout
	test string // empty for all the package's tests
	long bool   // run it even if it calls vm.Long
}

// lint is "make lint". As a story it takes its turn on a processor, and gets a row in the table.
var lint = story{dir: "lint"}

func (s story) name() string { return path.Join(s.dir, s.test) }

// goPackage is a part of what "go list -json" prints.
type goPackage struct {
	Dir, ImportPath           string
	Module                    struct{ Path string }
	TestGoFiles, XTestGoFiles []string
	TestImports, XTestImports []string
}

// findStories lists the stories of a checkout, those under tests/ first because they take longest.
func findStories(checkout string) ([]story, error) {
	cmd := exec.Command("go", "list", "-json=Dir,ImportPath,Module,TestGoFiles,XTestGoFiles,TestImports,XTestImports", "./...")
	cmd.Dir, cmd.Stderr = checkout, os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	var slow, quick []story
	for packages := json.NewDecoder(bytes.NewReader(out)); packages.More(); {
		var p goPackage
		if err := packages.Decode(&p); err != nil {
			return nil, fmt.Errorf("go list: %w", err)
		}
		stories, err := p.stories()
		if err != nil {
			return nil, err
		}
		if strings.HasPrefix(p.ImportPath, p.Module.Path+"/tests/") {
			slow = append(slow, stories...)
		} else {
			quick = append(quick, stories...)
		}
	}
	return append(slow, quick...), nil
}

var testName = regexp.MustCompile(`^(Test|Fuzz|Example)($|[^a-z])`)

func (p goPackage) stories() ([]story, error) {
	dir := strings.TrimPrefix(p.ImportPath, p.Module.Path+"/")
	var stories []story
	for _, name := range slices.Concat(p.TestGoFiles, p.XTestGoFiles) {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Recv == nil && testName.MatchString(f.Name.Name) && f.Name.Name != "TestMain" {
				stories = append(stories, story{dir: dir, test: f.Name.Name})
			}
		}
	}
	usesGuests := dir == "tests/vm" || slices.Contains(slices.Concat(p.TestImports, p.XTestImports), p.Module.Path+"/tests/vm")
	if len(stories) > 0 && !usesGuests {
		return []story{{dir: dir}}, nil
	}
	return stories, nil
}
