package judge

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxScriptSteps bounds a script that calls or sources itself.
const maxScriptSteps = 5000

// grubDevice matches the (loop0) of (loop0)/etc/os-release. Such a device means the image's root.
var grubDevice = regexp.MustCompile(`\([\w${},]+\)/`)

// grubScript works out the variables that a family's GRUB script sets, so that GRUB never
// runs text from an image. Commands other than those below do nothing, and fail.
type grubScript struct {
	tree      tree
	vars      map[string]string
	functions map[string]*syntax.Stmt
	steps     int
	err       error
}

func runGRUBScript(t tree, file string) (map[string]string, error) {
	s := &grubScript{tree: t, vars: map[string]string{"mode": "active"}, functions: map[string]*syntax.Stmt{}}
	s.source(file)
	return s.vars, s.err
}

func (s *grubScript) fail(err error) bool {
	if s.err == nil {
		s.err = err
	}
	return false
}

func (s *grubScript) source(file string) bool {
	if s.tree.file(file) == "" {
		return false
	}
	// Count each sourced file as many steps, to limit the time spent parsing too.
	s.steps += maxScriptSteps / 100
	parsed, err := syntax.NewParser().Parse(strings.NewReader(grubDevice.ReplaceAllString(s.tree.text(file), "/")), file)
	if err != nil {
		return s.fail(err)
	}
	return s.run(parsed.Stmts...)
}

func (s *grubScript) run(statements ...*syntax.Stmt) bool {
	ok := true
	for _, statement := range statements {
		if s.steps++; s.steps > maxScriptSteps || s.err != nil {
			return s.fail(errors.New("it runs for too long, and may be in a loop"))
		}
		ok = s.command(statement.Cmd) != statement.Negated
	}
	return ok
}

func (s *grubScript) command(command syntax.Command) bool {
	switch c := command.(type) {
	case nil:
		return true
	case *syntax.Block:
		return s.run(c.Stmts...)
	case *syntax.FuncDecl:
		if c.Name != nil {
			s.functions[c.Name.Value] = c.Body
		}
		return true
	case *syntax.IfClause:
		for ; c != nil; c = c.Else {
			if s.run(c.Cond...) {
				return s.run(c.Then...)
			}
		}
		return true
	case *syntax.DeclClause: // export
		return s.assign(c.Args)
	case *syntax.CallExpr:
		var words []string
		for _, word := range c.Args {
			words = append(words, s.expand(word.Parts))
		}
		return s.assign(c.Assigns) && (words == nil || s.call(words[0], words[1:]))
	}
	return s.fail(fmt.Errorf("line %d is too complex", command.Pos().Line()))
}

func (s *grubScript) assign(list []*syntax.Assign) bool {
	for _, a := range list {
		switch {
		case a.Naked:
		case a.Value == nil:
			s.vars[a.Name.Value] = ""
		default:
			s.vars[a.Name.Value] = s.expand(a.Value.Parts)
		}
	}
	return true
}

func (s *grubScript) call(name string, args []string) bool {
	switch {
	case s.functions[name] != nil:
		return s.run(s.functions[name])
	case name == "[" && len(args) > 0:
		return s.test(args[:len(args)-1])
	case name == "test":
		return s.test(args)
	case len(args) == 0:
		return name == "true"
	case name == "set":
		variable, value, _ := strings.Cut(args[0], "=")
		s.vars[variable] = value
		return true
	case name == "unset":
		delete(s.vars, args[0])
		return true
	}
	return (name == "source" || name == ".") && s.source(args[0])
}

func (s *grubScript) test(args []string) bool {
	if i := slices.Index(args, "-o"); i >= 0 {
		return s.test(args[:i]) || s.test(args[i+1:])
	}
	if i := slices.Index(args, "-a"); i >= 0 {
		return s.test(args[:i]) && s.test(args[i+1:])
	}
	switch {
	case len(args) > 1 && args[0] == "test": // Kairos repeats the word after -o
		return s.test(args[1:])
	case len(args) > 1 && args[0] == "!":
		return !s.test(args[1:])
	case len(args) == 3 && slices.Contains([]string{"=", "==", "!="}, args[1]):
		return (args[0] == args[2]) != (args[1] == "!=")
	case len(args) == 2 && (args[0] == "-n" || args[0] == "-z"):
		return (args[1] == "") == (args[0] == "-z")
	case len(args) == 2 && slices.Contains([]string{"-e", "-f", "-s", "-d"}, args[0]):
		return s.tree.exists(args[1])
	}
	return len(args) == 1 && args[0] != ""
}

var unescaper = strings.NewReplacer(`\"`, `"`, `\$`, `$`, `\\`, `\`)

func (s *grubScript) expand(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch p := part.(type) {
		case *syntax.Lit:
			text.WriteString(unescaper.Replace(p.Value))
		case *syntax.SglQuoted:
			text.WriteString(p.Value)
		case *syntax.DblQuoted:
			text.WriteString(s.expand(p.Parts))
		case *syntax.ParamExp:
			if p.Param != nil {
				text.WriteString(s.vars[p.Param.Value])
			}
		default:
			s.fail(fmt.Errorf("line %d is too complex", part.Pos().Line()))
		}
		if s.steps += text.Len() >> 10; s.steps > maxScriptSteps || text.Len() > maxText {
			s.fail(errors.New("a value is too long"))
			return ""
		}
	}
	return text.String()
}
