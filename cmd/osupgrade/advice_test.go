package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/remedy"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

var verb = regexp.MustCompile(`%(\[\d\])?[a-z]`)

// spell gives the text of a string or a sum of strings, with a placeholder for what only a run knows.
func spell(e ast.Node) (s string, isText bool) {
	switch e := e.(type) {
	case *ast.BasicLit:
		s, err := strconv.Unquote(e.Value)
		return verb.ReplaceAllStringFunc(s, func(v string) string {
			if strings.HasSuffix(v, "d") {
				return "1"
			}
			return "X"
		}), err == nil && e.Kind == token.STRING
	case *ast.BinaryExpr:
		left, leftIsText := spell(e.X)
		right, rightIsText := spell(e.Y)
		return left + right, e.Op == token.ADD && (leftIsText || rightIsText)
	}
	return "X", false
}

// eachMessage visits each string in the product's source.
func eachMessage(t *testing.T, visit func(at token.Position, message string)) {
	files := token.NewFileSet()
	for _, top := range []string{"../../cmd", "../../internal", "../../pkg"} {
		testenv.Check(t, filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "/testkit/") {
				return err
			}
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			isPart := map[ast.Node]bool{}
			ast.Inspect(file, func(n ast.Node) bool {
				s, isText := spell(n)
				if isText && !isPart[n] {
					visit(files.Position(n.Pos()), s)
				}
				if sum, ok := n.(*ast.BinaryExpr); ok && isText {
					isPart[sum.X], isPart[sum.Y] = true, true
				}
				return true
			})
			return err
		}))
	}
}

// parse is all that the program does with its arguments before it acts.
func parse(args []string) error {
	root := new(app).rootCommand()
	cmd, _, err := root.Find(args)
	if err != nil || slices.Contains(args, "--help") {
		return err
	}
	cmd.RunE = func(*cobra.Command, []string) error { return nil }
	root.SetArgs(args)
	return root.Execute()
}

func TestEveryCommandInAMessageParses(t *testing.T) {
	finder, seen := remedy.Finder{Root: new(app).rootCommand(), Disk: "node.img"}, 0
	var names []string
	for _, cmd := range finder.Root.Commands() {
		names = append(names, cmd.Name())
	}
	anyName := "(" + strings.Join(names, "|") + ")"
	advised := regexp.MustCompile(`\b(?:[Rr]un|[Ss]ee|[Uu]se) ` + "`?" + `(osupgrade) [a-z]|(osupgrade) [a-z-]+ --`)
	bare := regexp.MustCompile(`(osupgrade |fleet )?\b` + anyName + ` --[a-z]|osupgrade ` + anyName + ` or ` + anyName + `\b`)

	fail := func(at token.Position, format string, args ...any) { t.Errorf(at.String()+": "+format, args...) }
	eachMessage(t, func(at token.Position, message string) {
		commands := finder.Find(message)
		for _, m := range advised.FindAllStringSubmatchIndex(message, -1) {
			if !slices.ContainsFunc(commands, func(c remedy.Command) bool { return c.Start == max(m[2], m[4]) }) && !strings.HasSuffix(message[:m[0]], "by ") {
				fail(at, "%q names no command", message[m[0]:])
			}
		}
		for _, m := range bare.FindAllStringSubmatch(message, -1) {
			if m[1] == "" && !strings.HasPrefix(at.Filename, "../../cmd/") {
				fail(at, "%q is not a whole command", m[0])
			}
		}
		for _, c := range slices.Concat(commands, finder.Find(finder.Complete(message))) {
			if seen++; c.Runs.Name() == "adopt" && len(c.Words) == 2 {
				fail(at, "adopt needs an image, --undo or --finish")
			}
			// The help is never completed.
			if isHelp := strings.HasPrefix(message, "  osupgrade") || strings.Contains(message, "\n\n"); isHelp && slices.Contains(c.Words, finder.Disk) {
				continue
			}
			if i := slices.Index(c.Words, "N"); i >= 0 {
				c.Words[i] = "1"
			}
			if err := parse(c.Words[1:]); err != nil {
				fail(at, "%s: %v", strings.Join(c.Words, " "), err)
			}
		}
	})
	if seen < 100 {
		t.Errorf("only %d commands were found", seen)
	}
}

func TestCommandsGetTheDisk(t *testing.T) {
	finder := remedy.Finder{Root: new(app).rootCommand(), Disk: "my disk.img"}
	for message, want := range map[string]string{
		"run osupgrade repair --boot 2, and osupgrade status lists them.":   "run osupgrade repair --boot 2 --disk 'my disk.img', and osupgrade status --disk 'my disk.img' lists them.",
		"run osupgrade upgrade 'oci:a b' --retry; osupgrade did not boot":   "run osupgrade upgrade 'oci:a b' --retry --disk 'my disk.img'; osupgrade did not boot",
		"`osupgrade adopt --undo`, osupgrade adopt IMAGE, osupgrade reboot": "`osupgrade adopt --undo --disk 'my disk.img'`, osupgrade adopt IMAGE, osupgrade reboot",
		"Written by osupgrade install. See osupgrade doctor --disk D":       "Written by osupgrade install. See osupgrade doctor --disk D",
	} {
		if got := finder.Complete(message); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func FuzzAShellGetsTheDiskAsItIs(f *testing.F) {
	for _, disk := range []string{"node.img", "it's $(here) *.img", "a.", "~/x", `a\b; osupgrade status`, "-n"} {
		f.Add(disk)
	}
	root := new(app).rootCommand()
	f.Fuzz(func(t *testing.T, disk string) {
		if disk == "" || strings.Contains(disk, "\x00") {
			return
		}
		finder := remedy.Finder{Root: root, Disk: disk}
		message := finder.Complete("run osupgrade doctor, please")
		found := finder.Find(message)
		if len(found) != 1 || len(found[0].Words) != 4 || finder.Complete(message) != message {
			t.Fatalf("%q has %+v", message, found)
		}
		if got, err := exec.Command("sh", "-c", "printf %s "+found[0].Words[3]).Output(); err != nil || string(got) != disk {
			t.Errorf("%q gave %q, %v", message, got, err)
		}
	})
}
