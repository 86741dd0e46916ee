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
	// Each start of a unit also starts what it wants, and a failure handler may do anything.
	return !slices.ContainsFunc(slices.Concat(u.wantedBy, u.requires), func(name string) bool {
		other := us.get(name)
		return other.isBusy() || !other.isActive() && slices.Contains(u.wantedBy, name) && us.anyActive(other.triggeredBy)
	}) && !slices.ContainsFunc(u.onFailure, func(name string) bool { return us.get(name).isBusy() || us.get(name).isRunning() })
}

// isBusy is true of a unit that is about to start, stop or restart.
func (u unit) isBusy() bool {
	return u.hasJob || u.active == "activating" || u.active == "deactivating"
}

// bootIsOver is true once every enabled unit has had its turn. Until then a later one,
// such as cloud-init, may yet repair and restart a service that has failed.
func (us *units) bootIsOver() bool {
	for _, item := range us.listed("") {
		if item.JobId != 0 && (strings.HasSuffix(item.Name, ".target") || us.isEnabled(us.get(item.Name))) {
			return false
		}
	}
	return true
}

// finalAfterBoot is for an error that only a later unit of the boot could mend.
func finalAfterBoot(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return &Failure{Output: err.Error(), Final: BootIsOver(ctx)}
}

// BootIsOver reports whether every enabled unit has had its turn. It is false if systemd does not say.
func BootIsOver(ctx context.Context) (over bool) {
	err := withUnits(ctx, func(us *units) error {
		over = us.bootIsOver()
		return nil
	})
	return over && err == nil
}
