package display

import (
	"fmt"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// adoptionPlan begins with what is most at risk. It shortens its lists so that it fits a screen.
func adoptionPlan(plan api.Plan) string {
	var p page
	for _, o := range plan.Obstacles {
		p.field("OBSTACLE", o.Message)
	}
	left, copied := dataWith(plan, api.FateLeft), dataWith(plan, api.FateCarried)
	p.some("Left", 4, slices.Concat(left, directoriesOf(leftSettings(plan))))
	p.some("Stops", 1, plan.LeftServices)
	for _, warning := range plan.Warnings {
		p.field("Warning", text.Line(warning))
	}
	p.some("Shared", 2, plan.Shared)
	p.some("At boot", 2, copied)
	p.some("Carried", 2, directoriesOf(slices.DeleteFunc(slices.Clone(plan.Carried), func(name string) bool {
		return slices.ContainsFunc(plan.Data, func(d api.Data) bool { return d.Path == name })
	})))
	p.some("Logins", 1, plan.Accounts)
	p.field("Network", plan.Network)
	p.spaces(plan.Space)
	p.field("GRUB", "a block is added to "+plan.Hook)
	p.field("More", "--json lists every path, mount, kernel argument and address")
	if plan.Command != "" {
		heading := "To use that data where it is, on both systems:"
		if settledBy(plan) < len(plan.Obstacles) {
			heading = "This shares the data, but you must still remove the other obstacles above:"
		}
		// It is not wrapped, so that it can be pasted.
		p.WriteString("\n" + heading + "\n" + text.Line(plan.Command) + "\n")
	}
	return p.String()
}

// settledBy counts the obstacles that the plan's command removes.
func settledBy(plan api.Plan) (count int) {
	for _, d := range plan.Data {
		if d.Fate == api.FateUnsettled && strings.Contains(plan.Command+" ", " "+text.Shell(d.Path)+" ") {
			count++
		}
	}
	return count
}

// some writes as many items as fit so many rows, and counts the rest.
func (p *page) some(label string, rows int, items []string) {
	for shown := min(len(items), rows*width/3); shown > 0; shown-- {
		list := text.Line(strings.Join(items[:shown], ", "))
		if shown < len(items) {
			list += fmt.Sprintf(" and %d more", len(items)-shown)
		}
		if shown == 1 || len(wrap(list, width-labelWidth)) <= rows {
			p.field(label, list)
			return
		}
	}
}

func dataWith(plan api.Plan, fate api.Fate) (items []string) {
	for _, d := range plan.Data {
		if d.Fate == fate {
			items = append(items, fmt.Sprintf("%s (%s)", d.Path, text.Bytes(d.Bytes)))
		}
	}
	return items
}

func leftSettings(plan api.Plan) []string {
	return slices.DeleteFunc(slices.Clone(plan.Left), func(name string) bool { return !subpath.Within(name, "/etc") })
}

// directoriesOf counts paths by their first two parts, and puts the directories with the most paths first.
func directoriesOf(paths []string) (items []string) {
	var tops []string
	members := map[string][]string{}
	for _, name := range paths {
		parts := strings.SplitN(name, "/", 4)
		top := strings.Join(parts[:min(len(parts), 3)], "/")
		if members[top] = append(members[top], name); len(members[top]) == 1 {
			tops = append(tops, top)
		}
	}
	slices.SortStableFunc(tops, func(a, b string) int { return len(members[b]) - len(members[a]) })
	for _, top := range tops {
		if n := len(members[top]); n == 1 {
			items = append(items, members[top][0])
		} else {
			items = append(items, fmt.Sprintf("%s (%d)", top, n))
		}
	}
	return items
}
