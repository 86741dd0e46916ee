package health

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Working notes what works on the running system, and so must work in a trial.
func Working(ctx context.Context, duties ...Duty) (state.Arming, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	arming := state.Arming{Route: hasDefaultRoute()}
	err := withUnits(ctx, func(us *units) error {
		// Use run, which returns on time: reading a service's open files hangs if they are on a
		// dead network filesystem.
		noted := arming
		err := run(ctx, Check{Run: func(ctx context.Context) (err error) {
			if noted.Services, err = us.steadyServices(ctx); err != nil {
				return err
			}
			return NoteDuties(ctx, &noted, ownDuties(us, noted.Services)...)
		}})
		if err == nil {
			arming = noted
		}
		return err
	})
	if err != nil && initIsNotSystemd() {
		logrus.Warn("systemd is not running, so the trial requires only the services in health.units")
	} else if err != nil {
		// This is fault.Later, so that an agent that has drained the node keeps its turn and tries again.
		return state.Arming{}, fault.Later.Errorf(reason.NoSystemd, "nothing is armed, since the services that must survive the upgrade are unknown: %w; try again when systemctl works", err)
	}
	if err := NoteDuties(ctx, &arming, duties...); err != nil {
		return state.Arming{}, fault.Later.Errorf(reason.NotNoted, "nothing is armed: %w", err)
	}
	return arming, nil
}

// initIsNotSystemd reads the name of process 1. /run/systemd would not do, since an initramfs
// leaves it behind.
func initIsNotSystemd() bool {
	name, err := os.ReadFile("/proc/1/comm")
	return err == nil && string(name) != "systemd\n"
}

// unitDuty is a duty that systemd's units have.
type unitDuty struct {
	name string
	// note is given the enabled services that run steadily.
	note    func(us *units, steady []string) ([]state.Note, error)
	missing func(ctx context.Context, us *units, before state.Arming) ([]Miss, error)

	// At an arming the duties share these, since each query of systemd is expensive.
	units  *units
	steady []string
}

// The names of this package's duties.
const servicesDuty, mountsDuty, portsDuty, dataDuty = "services", "mounts", "ports", "data-in-use"

// ownDuties lists this package's duties. Data comes after ports, since a server opens its data
// before it listens.
func ownDuties(us *units, steady []string) []Duty {
	return []Duty{
		unitDuty{mountsDuty, noteMounts, missingMounts, us, steady},
		unitDuty{servicesDuty, noteServices, missingServices, us, steady},
		unitDuty{portsDuty, notePorts, missingPorts, us, steady},
		unitDuty{dataDuty, noteData, missingData, us, steady},
	}
}

func (d unitDuty) Name() string { return d.name }

func (d unitDuty) Note(context.Context) ([]state.Note, error) {
	notes, err := d.note(d.units, d.steady)
	if d.units.err != nil {
		return nil, d.units.err
	}
	return notes, err
}

func (d unitDuty) Missing(ctx context.Context, before state.Arming) (misses []Miss, err error) {
	err = withUnits(ctx, func(us *units) error {
		misses, err = d.missing(ctx, us, before)
		if slices.ContainsFunc(misses, func(m Miss) bool { return m.Final }) && !us.bootIsOver() {
			for i := range misses {
				misses[i].Final = false
			}
		}
		return err
	})
	return misses, err
}
