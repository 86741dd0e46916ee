package health

import (
	"context"
	"slices"

	"github.com/osupgrade/osupgrade/internal/state"
)

func noteMounts(us *units, _ []string) (notes []state.Note, _ error) {
	for _, item := range slices.Concat(us.listed(".mount"), us.listed(".automount"), us.listed(".swap")) {
		// Skip pods' and containers' mounts by their names, since a node may have thousands.
		if item.ActiveState != "active" || isRuntimeMount(item.Name) {
			continue
		}
		// Only a mount from fstab or a unit file has a file. Skip a mount that an automount triggers, since it
		// comes and goes.
		if u := us.get(item.Name); u.hasFile && len(u.triggeredBy) == 0 && us.isEnabled(u) {
			notes = append(notes, state.Note{Line: u.name})
		}
	}
	return notes, nil
}

// isRuntimeMount matches the mounts of pods and containers. It only saves queries: having no unit file, they
// would be skipped anyway.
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
