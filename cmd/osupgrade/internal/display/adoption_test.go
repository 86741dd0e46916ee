package display

import (
	"fmt"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func TestAnAdoptionsPlanFitsAScreenAndEndsWithItsCommand(t *testing.T) {
	plan := api.Plan{
		Hook: "/boot/grub/custom.cfg", Command: "osupgrade adopt os:1 --share '/my data'",
		Obstacles: []api.Obstacle{{Message: "/my data is used"}}, Data: []api.Data{{Portion: api.Portion{Path: "/my data"}, Fate: api.FateUnsettled}},
	}
	for i := range 500 {
		name := fmt.Sprint("name\x1b", i)
		plan.Data = append(plan.Data, api.Data{Portion: api.Portion{Path: "/opt/" + name}, Fate: api.FateLeft})
		plan.Carried, plan.Accounts, plan.LeftServices = append(plan.Carried, "/etc/"+name), append(plan.Accounts, name), append(plan.LeftServices, name)
	}
	page := Plan(plan)
	if !strings.HasPrefix(page, "OBSTACLE:") || !strings.HasSuffix(page, "on both systems:\n"+plan.Command+"\n") || strings.Count(page, "\n") > 23 || strings.Contains(page, "\x1b") {
		t.Errorf("the plan is:\n%s", page)
	}
	plan.Obstacles = append(plan.Obstacles, api.Obstacle{Message: "the image has no nginx"})
	if page := Plan(plan); !strings.Contains(page, "must still remove the other obstacles") {
		t.Errorf("the plan is:\n%s", page)
	}
}
