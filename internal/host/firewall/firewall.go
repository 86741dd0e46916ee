// Package firewall tells whether the running system drops incoming packets by default.
package firewall

import (
	"context"
	"regexp"

	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/state"
)

// dropPolicy matches a chain for incoming packets, as nft and iptables-save print it.
var dropPolicy = regexp.MustCompile(`(?m)\bhook input\b.*\bpolicy drop\b|^:INPUT DROP\b`)

// DropsByDefault asks the system's own programs. A system that has none of them counts as open.
func DropsByDefault(ctx context.Context) bool {
	chains, _ := tool.Nft.Run(ctx, "list", "chains")
	if dropPolicy.MatchString(chains) {
		return true
	}
	// nft does not show the rules of the older iptables.
	rules, _ := tool.IptablesSave.Run(ctx)
	return dropPolicy.MatchString(rules)
}

// Duty requires a system to drop incoming packets by default, if the one before it did.
type Duty struct{}

// Name implements health.Duty.
func (Duty) Name() string { return "firewall" }

var line = health.Line("firewall", "input")

// Note implements health.Duty.
func (Duty) Note(ctx context.Context) ([]state.Note, error) {
	if !DropsByDefault(ctx) {
		return nil, nil
	}
	return []state.Note{{Line: line}}, nil
}

// Missing implements health.Duty.
func (d Duty) Missing(ctx context.Context, before state.Arming) ([]health.Miss, error) {
	if len(before.Duties[d.Name()]) == 0 || DropsByDefault(ctx) {
		return nil, nil
	}
	return []health.Miss{{Line: line, Problem: "the old system's firewall dropped incoming packets by default, and this system's does not"}}, nil
}
