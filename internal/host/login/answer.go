package login

import (
	"fmt"
	"slices"
	"strings"
)

// certainty is ordered, so that min means "and", and max means "or".
type certainty int

const (
	no certainty = iota
	unknown
	yes
)

// answer says whether one step of a login would work.
type answer struct {
	certainty certainty
	why       string // the reason, unless certainty is yes
	// mayAppear is set if what is missing is a key or an account, which a cloud or configuration agent may
	// still install.
	mayAppear bool
	who       administrator
}

var granted = answer{certainty: yes}

func refuse(format string, args ...any) answer {
	return answer{certainty: no, why: fmt.Sprintf(format, args...)}
}

func cannotTell(format string, args ...any) answer {
	return answer{certainty: unknown, why: fmt.Sprintf(format, args...)}
}

// anyOf gives the best of the answers. Where none works, it gives all their reasons.
func anyOf(answers ...answer) (best answer) {
	var reasons []string
	for _, a := range answers {
		if a.certainty == yes {
			return a
		}
		best.certainty, best.mayAppear = max(best.certainty, a.certainty), best.mayAppear || a.mayAppear
		if a.why != "" && !slices.Contains(reasons, a.why) {
			reasons = append(reasons, a.why)
		}
	}
	best.why = strings.Join(reasons, ", and ")
	return best
}

// allOf gives the first of the worst answers.
func allOf(first answer, others ...answer) answer {
	for _, a := range others {
		if a.certainty < first.certainty {
			first = a
		}
	}
	return first
}
