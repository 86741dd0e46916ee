package health

import (
	"context"
	"slices"
	"strings"
)

// staysDown is true of a unit that does not run, and that systemd has no reason to start again.
func (us *units) staysDown(u unit) bool {
	if u.isRunning() || u.isBusy() || us.anyActive(u.triggeredBy) || us.anyActive(u.upheldBy) {
		return false
	}
	// A unit that wants this one starts it again when it starts itself, and an OnFailure handler
	// may do anything.
	return !slices.ContainsFunc(slices.Concat(u.wantedBy, u.requires), func(name string) bool {
		other := us.get(name)
		return other.isBusy() || !other.isActive() && slices.Contains(u.wantedBy, name) && us.anyActive(other.triggeredBy)
	}) && !slices.ContainsFunc(u.onFailure, func(name string) bool { return us.get(name).isBusy() || us.get(name).isRunning() })
}

// isBusy is true of a unit that is about to start, stop or restart.
func (u unit) isBusy() bool {
	return u.hasJob || u.active == "activating" || u.active == "deactivating"
}

// bootIsOver reports whether systemd has finished starting the enabled units. Until then a later unit, such as
// cloud-init, may still repair and restart a service that has failed.
func (us *units) bootIsOver() bool {
	for _, item := range us.listed("") {
		if item.JobId != 0 && (strings.HasSuffix(item.Name, ".target") || us.isEnabled(us.get(item.Name))) {
			return false
		}
	}
	return true
}

// finalAfterBoot makes err final once the boot is over. It is for an error that only a later
// unit of the boot could fix.
func finalAfterBoot(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return &Failure{Output: err.Error(), Final: BootIsOver(ctx)}
}

// BootIsOver reports whether systemd has finished starting the enabled units. It is false if
// systemd does not answer.
func BootIsOver(ctx context.Context) (over bool) {
	err := withUnits(ctx, func(us *units) error {
		over = us.bootIsOver()
		return nil
	})
	return over && err == nil
}
