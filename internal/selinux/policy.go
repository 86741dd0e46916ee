package selinux

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Policy gives each path its label.
type Policy struct {
	// rules are in the order of their ranks, and byDir has them under the directory of their prefix.
	rules        []*rule
	byDir        map[string][]*rule
	aliases      [][]alias
	customizable []string
}

// rule is a line of file_contexts. Of those that match, the highest rank wins.
type rule struct {
	*pattern
	line string
	rank int
	// kind is the S_IFMT of the files that it is for, or 0 for all.
	kind uint32
	// label is "" for files that are to be left alone.
	label string
}

// alias has paths below from looked up as if they were below to.
type alias struct{ from, to string }

var kinds = map[string]uint32{
	"--": unix.S_IFREG, "-d": unix.S_IFDIR, "-l": unix.S_IFLNK, "-b": unix.S_IFBLK, "-c": unix.S_IFCHR, "-p": unix.S_IFIFO, "-s": unix.S_IFSOCK,
}

// Parse leaves the patterns unchecked. One that is malformed matches nothing.
func (s Source) Parse() (*Policy, error) {
	p := &Policy{byDir: map[string][]*rule{}}
	var exact []*rule
	for _, fields := range lines(strings.Join(s.Contexts, "\n")) {
		r, err := parseRule(fields)
		switch {
		case err != nil:
			return nil, err
		case r.exact:
			exact = append(exact, r)
		default:
			p.rules = append(p.rules, r)
		}
	}
	p.rules = append(p.rules, exact...)
	for rank, r := range p.rules {
		dir := r.prefix[:strings.LastIndex(r.prefix, "/")+1]
		r.rank, p.byDir[dir] = rank+1, append(p.byDir[dir], r)
	}
	for _, file := range s.Aliases {
		var list []alias
		for _, fields := range slices.Backward(lines(file)) {
			if len(fields) >= 2 {
				list = append(list, alias{fields[0], fields[1]})
			}
		}
		p.aliases = append(p.aliases, list)
	}
	p.customizable = slices.Concat(lines(s.Customizable)...)
	return p, nil
}

func parseRule(fields []string) (*rule, error) {
	fields = fields[:min(len(fields), 3)]
	r := &rule{pattern: newPattern(fields[0]), line: strings.Join(fields, " "), label: fields[len(fields)-1]}
	if len(fields) == 3 {
		r.kind = kinds[fields[1]]
	}
	if r.label == "<<none>>" {
		r.label = ""
	}
	const maxLabel = 1024
	if len(fields) < 2 || len(fields) == 3 && r.kind == 0 || r.label != "" && typeOf(r.label) == "" || len(r.label) > maxLabel {
		return nil, fmt.Errorf("file_contexts has a malformed line: %s", text.Line(text.Clip(r.line, 200)))
	}
	return r, nil
}

// Check fails on a pattern that cannot be followed here, such as one that looks ahead.
func (p *Policy) Check() error {
	for _, r := range p.rules {
		if r.exact {
			continue
		}
		if _, err := syntax.Parse(r.source, syntax.Perl); err != nil {
			return fmt.Errorf("file_contexts has a pattern that is malformed, or looks around or back: %s", text.Line(text.Clip(r.line, 200)))
		}
	}
	return nil
}

// typeOf gives the etc_t of system_u:object_r:etc_t:s0.
func typeOf(label string) string {
	if parts := strings.SplitN(label, ":", 4); len(parts) >= 3 {
		return parts[2]
	}
	return ""
}

// applies follows libselinux, where an alias for "/" or with a slash at its end matches only that very text.
func (a alias) applies(path string) bool {
	return path == a.from || !strings.HasSuffix(a.from, "/") && subpath.Within(path, a.from)
}

// real applies one alias of each file.
func (p *Policy) real(path string) string {
	for _, list := range p.aliases {
		if i := slices.IndexFunc(list, func(a alias) bool { return a.applies(path) }); i >= 0 {
			if rest := path[len(list[i].from):]; list[i].to == "/" && rest != "" {
				path = rest
			} else {
				path = list[i].to + rest
			}
		}
	}
	return path
}

var noRule = &rule{}

// lookup takes a clean, absolute path, and the file's S_IFMT.
func (p *Policy) lookup(path string, kind uint32) *rule {
	path = p.real(latin1(path))
	best := noRule
	// The longest directories first, since their rules tend to come last.
	for end := len(path); end >= 0; end-- {
		if end > 0 && path[end-1] != '/' {
			continue
		}
		for _, r := range slices.Backward(p.byDir[path[:end]]) {
			if r.rank < best.rank {
				break
			}
			if (r.kind == 0 || r.kind == kind) && r.matches(path) {
				best = r
			}
		}
	}
	return best
}
