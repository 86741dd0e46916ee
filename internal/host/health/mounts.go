package health

import (
	"context"
	"slices"

	"github.com/osupgrade/osupgrade/internal/state"
)

func noteMounts(us *units, _ []string) (notes []state.Note, _ error) {
	for _, item := range slices.Concat(us.listed(".mount"), us.listed(".automount"), us.listed(".swap")) {
		// systemd names a mount that it has only found, such as a pod's, after its path. A node may have thousands.
		if item.ActiveState != "active" || isRuntimeMount(item.Name) {
			continue
		}
		// Only fstab and unit files give a unit a file. What an automount triggers comes and goes.
		if u := us.get(item.Name); u.hasFile && len(u.triggeredBy) == 0 && us.isEnabled(u) {
			notes = append(notes, state.Note{Line: u.name})
		}
	}
	return notes, nil
}

// isRuntimeMount only saves queries: these have no file either.
func isRuntimeMount(name string) bool {
	return Excused(name, []string{"*-kubelet-pods-*", "run-*containerd-*", "run-netns-*", "run-docker-*", "*-docker-overlay2-*", "run-credentials-*"})
}

func missingMounts(_ context.Context, us *units, before state.Arming) (misses []Miss, _ error) {
	for _, note := range before.Duties[mountsDuty] {
		if us.isListedActive(note.Line) {
			continue
		}
		if u := us.get(note.Line); !u.isActive() && !us.isRetired(u) && !us.anyActive(u.triggeredBy) {
			misses = append(misses, us.missOf(u))
		}
	}
	return misses, nil
}
