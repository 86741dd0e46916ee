package display

import (
	"fmt"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Plan shows what adopt or reset would do.
func Plan(plan api.Plan) string {
	if plan.Hook != "" {
		return adoptionPlan(plan)
	}
	var p page
	list := func(label string, items []string) { p.field(label, text.Line(strings.Join(items, ", "))) }
	each := func(label string, items []string) {
		for _, item := range items {
			p.field(label, text.Line(item))
		}
	}
	portions := func(label string, items []api.Portion) {
		for _, item := range items {
			p.field(label, text.Line(fmt.Sprintf("%s: %d files, %s", item.Path, item.Files, text.Bytes(item.Bytes))))
		}
	}
	p.field("Old", text.Line(plan.OldSystem))
	list("Carried", plan.Carried)
	list("Shared", plan.Shared)
	p.spaces(plan.Space)
	portions("Keeps", plan.Keeps)
	portions("DELETES", plan.Deletes)
	for _, c := range plan.Reverts {
		p.field("Reverts", text.Line(fmt.Sprintf("%s, which this node has %s", c, c.Kind)))
	}
	each("Warning", plan.Warnings)
	for _, o := range plan.Obstacles {
		p.field("OBSTACLE", o.Message)
	}
	return p.String()
}

func (p *page) spaces(spaces []api.Space) {
	for _, s := range spaces {
		line := fmt.Sprintf("%s needs %s, and has %s", s.Path, text.Bytes(s.Need), text.Bytes(s.Free))
		if s.Reserve > 0 {
			line += " plus a reserve of " + text.Bytes(s.Reserve)
		}
		p.field("Space", line)
	}
}
