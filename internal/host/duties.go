package host

import (
	"github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/host/login"
)

// duties lists those that package health does not have itself. They are checked
// in this order, after its own unless they are a health.EarlyDuty.
func duties() []health.Duty {
	return []health.Duty{
		login.Duty{},
		cluster.Local(),
	}
}
