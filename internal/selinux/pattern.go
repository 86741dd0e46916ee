package selinux

import (
	"regexp"
	"regexp/syntax"
	"strings"
	"sync"
)

// pattern is the first field of a line of file_contexts. A policy has thousands, and
// most never get past the prefix, so each is compiled only when it has to run.
type pattern struct {
	// prefix begins every path that matches.
	prefix string
	// exact is true if it has no operator, which makes it beat every other.
	exact    bool
	source   string
	compiled func() *compiledPattern
}

type compiledPattern struct {
	// required are in every path that matches.
	required []string
	regexp   func() *regexp.Regexp
	program  func() *syntax.Prog
}

func newPattern(text string) *pattern {
	// libselinux adds no group, its dot takes a newline, and its $ holds before a last one.
	p := &pattern{source: `(?s)^` + text + `\n?\z`}
	p.prefix, p.exact = literalPrefix(text)
	p.compiled = sync.OnceValue(func() *compiledPattern {
		tree, err := syntax.Parse(p.source, syntax.Perl)
		if err != nil {
			return nil
		}
		c := &compiledPattern{regexp: sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(p.source) })}
		c.program = sync.OnceValue(func() *syntax.Prog {
			program, _ := syntax.Compile(tree.Simplify()) // it never fails
			return program
		})
		for _, part := range tree.Sub {
			if tree.Op == syntax.OpConcat && part.Op == syntax.OpLiteral && part.Flags&syntax.FoldCase == 0 {
				c.required = append(c.required, string(part.Rune))
			}
		}
		return c
	})
	return p
}

func literalPrefix(text string) (prefix string, exact bool) {
	var literal []rune
	ended, escaped, inClass, depth := false, false, false, 0
	exact = true
	for _, r := range text {
		isOperator := !escaped && strings.ContainsRune(`.^$?*+|[({`, r)
		switch {
		case !escaped && r == '\\':
			escaped = true
			continue
		case escaped:
			ended = ended || !strings.ContainsRune(`.^$?*+|[](){}\/-_@:`, r)
		case inClass:
			inClass = r != ']'
		case r == '[':
			inClass = true
		case r == '(':
			depth++
		case r == ')':
			depth--
		case r == '|' && depth <= 0:
			return "", false
		}
		if !ended && isOperator && strings.ContainsRune("?*{", r) && len(literal) > 0 {
			literal = literal[:len(literal)-1]
		}
		if ended = ended || isOperator; !ended {
			literal = append(literal, r)
		}
		escaped, exact = false, exact && !isOperator
	}
	return string(literal), exact
}

func (p *pattern) matches(path string) bool {
	if !strings.HasPrefix(path, p.prefix) {
		return false
	}
	c := p.compiled()
	if c == nil {
		return false
	}
	for _, part := range c.required {
		if !strings.Contains(path, part) {
			return false
		}
	}
	return c.regexp().MatchString(path)
}

// mayMatchFrom reports whether some path that begins so could match. regexp cannot be asked
// that, so this runs the pattern's automaton, and sees whether any state is left.
func (p *pattern) mayMatchFrom(start string) bool {
	if !strings.HasPrefix(start, p.prefix) || p.prefix == "" {
		return strings.HasPrefix(p.prefix, start) || p.prefix == ""
	}
	if p.compiled() == nil {
		return false
	}
	program := p.compiled().program()
	states := reach(program, map[uint32]bool{}, uint32(program.Start))
	for _, r := range start {
		next := map[uint32]bool{}
		for at := range states {
			if step := &program.Inst[at]; step.Op >= syntax.InstRune && step.MatchRune(r) {
				reach(program, next, step.Out)
			}
		}
		if states = next; len(states) == 0 {
			return false
		}
	}
	return true
}

// reach adds the states that follow from one with no input.
func reach(program *syntax.Prog, states map[uint32]bool, at uint32) map[uint32]bool {
	if states[at] {
		return states
	}
	states[at] = true
	switch step := program.Inst[at]; step.Op {
	case syntax.InstAlt, syntax.InstAltMatch:
		reach(program, reach(program, states, step.Out), step.Arg)
	case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
		reach(program, states, step.Out)
	}
	return states
}
