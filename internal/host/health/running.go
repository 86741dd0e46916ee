package health

import (
	"context"
	"path"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Service is one that runs now.
type Service struct {
	Name string
	// File defines it. Program is what systemd executes for it, and Command what its main process was started as.
	File, Program, Command string
	// Enabled is set if the boot starts it.
	Enabled bool
	// Ports are those that it listens on, and Data the application directories that it holds open.
	Ports []int
	Data  []string
}

// RunningServices lists the services that have a process. known is false on a system without systemd.
func RunningServices(ctx context.Context) (services []Service, known bool, _ error) {
	if initIsNotSystemd() {
		return nil, false, nil
	}
	listening, err := listeners()
	if err != nil {
		return nil, false, err
	}
	err = withUnits(ctx, func(us *units) error {
		for _, item := range us.listed(".service") {
			if item.SubState == "running" || item.ActiveState == "reloading" {
				u := us.get(item.Name)
				services = append(services, Service{u.name, u.file, u.program, commandOf(u.mainPID), us.isEnabled(u), us.portsOf(u, listening), us.dataDirs(u)})
			}
		}
		return nil
	})
	return services, true, err
}

// commandOf gives "" unless the process was started by an absolute path.
func commandOf(pid int) string {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return ""
	}
	if words, _ := p.CmdLine(); len(words) > 0 && path.IsAbs(words[0]) {
		return words[0]
	}
	return ""
}

// Forget removes from an arming the units and the directories that the next system is to do without.
func Forget(arming *state.Arming, units, dirs []string) {
	arming.Services = slices.DeleteFunc(arming.Services, func(name string) bool { return slices.Contains(units, name) })
	for duty, notes := range arming.Duties {
		arming.Duties[duty] = slices.DeleteFunc(notes, func(n state.Note) bool {
			return slices.Contains(units, n.Line) || slices.Contains(units, n.Facts[serviceFact]) || subpath.Within(n.Facts[dirFact], dirs...)
		})
	}
}
