package host

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/host/firewall"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Adoption says how the verdict on an adopted machine's first trial differs from an upgrade's.
type Adoption struct {
	// Reach is how the machine must be reachable.
	Reach state.Reach
	// LeftUnits and LeftPaths are what the administrator has chosen to do without.
	LeftUnits, LeftPaths []string
	// KeepsFirewall is false if a firewall is among those.
	KeepsFirewall bool
}

// BeingAdopted is the running system while it is adopted. It has no hooks.
func BeingAdopted(a Adoption) *Host {
	h := Running()
	h.Health, h.Hooks = adoptionChecks{Adoption: a}, noHooks{}
	return h
}

type adoptionChecks struct {
	checks
	Adoption
}

func (c adoptionChecks) Working(ctx context.Context) (state.Arming, error) {
	required := duties()
	if c.KeepsFirewall {
		required = append(required, firewall.Duty{})
	}
	working, err := health.Working(ctx, required...)
	working.Reach = &c.Reach
	health.Forget(&working, c.LeftUnits, c.LeftPaths)
	return working, err
}

// adoptionDuties lists those that only an adopted machine's first trial has.
func adoptionDuties(armed *state.Arming) []health.Duty {
	if armed == nil || armed.Reach == nil {
		return nil
	}
	return []health.Duty{firewall.Duty{}}
}
