package machine

import (
	"github.com/osupgrade/osupgrade/internal/machine/cluster"
	"github.com/osupgrade/osupgrade/internal/machine/health"
)

// duties lists those that package health does not have itself. They are checked in this order, after its own.
func duties() []health.Duty {
	return []health.Duty{
		cluster.Local(),
	}
}
