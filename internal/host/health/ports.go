package health

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"

	"github.com/osupgrade/osupgrade/internal/state"
)

const (
	portFact = "port"
	// tcpListen is the kernel's number for that state of a socket.
	tcpListen = 10
	// llmnrPort is never noted: systemd-resolved opens it only on some links, and distributions
	// are turning that off.
	llmnrPort = 5355
	// By default the kernel hands out ports from firstEphemeral up, and Kubernetes its NodePorts from firstNodePort.
	firstEphemeral, firstNodePort = 32768, 30000
)

// listeners maps each listening TCP socket to its port. The key is the socket's link in /proc/PID/fd, such as
// "socket:[1234]".
func listeners() (map[string]int, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	v4, err := proc.NetTCP()              //nolint:staticcheck // netlink would need the module tcp_diag, which an image may lack
	v6, err6 := proc.NetTCP6()            //nolint:staticcheck // likewise
	if !errors.Is(err6, fs.ErrNotExist) { // IPv6 may be turned off
		err = errors.Join(err, err6)
	}
	ports := map[string]int{}
	for _, socket := range slices.Concat(v4, v6) {
		if socket.St == tcpListen {
			ports[fmt.Sprintf("socket:[%d]", socket.Inode)] = int(socket.LocalPort)
		}
	}
	return ports, err
}

// lowestRandomPort returns the start of the range in which a service may have been given a random port.
func lowestRandomPort() int {
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if ports, _ := proc.SysctlInts("net.ipv4.ip_local_port_range"); len(ports) > 0 {
			// A service may have started before the range was raised.
			return min(ports[0], firstEphemeral)
		}
	}
	return firstEphemeral
}

// portsOf lists the listening ports that the service holds itself.
func (us *units) portsOf(u unit, listening map[string]int) (ports []int) {
	for _, h := range us.handles(u) {
		if port, ok := listening[h.target]; ok {
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func notePorts(us *units, steady []string) (notes []state.Note, _ error) {
	listening, err := listeners()
	random := lowestRandomPort()
	for _, name := range steady {
		u := us.get(name)
		for _, port := range us.portsOf(u, listening) {
			// Skip NodePorts: k3s holds them, but they belong to the cluster's Services.
			if port < random && port != llmnrPort && (port < firstNodePort || !u.delegates) {
				number := strconv.Itoa(port)
				notes = append(notes, state.Note{Line: Line("port", number), Facts: map[string]string{portFact: number, serviceFact: name}})
			}
		}
	}
	return notes, err
}

func missingPorts(_ context.Context, us *units, before state.Arming) (misses []Miss, _ error) {
	if len(before.Duties[portsDuty]) == 0 {
		return nil, nil
	}
	listening, err := listeners()
	open := slices.Collect(maps.Values(listening))
	for _, note := range before.Duties[portsDuty] {
		name := note.Facts[serviceFact]
		port, _ := strconv.Atoi(note.Facts[portFact])
		if slices.Contains(open, port) {
			continue
		}
		u := us.get(name)
		if u.isRemoved() || us.isIdle(u) {
			continue
		}
		m := Miss{Line: note.Line, alsoExcusedBy: u.names, Unit: u.name, Problem: fmt.Sprintf("nothing listens on port %d, which %s held", port, name)}
		if !u.isRunning() {
			m.askForMigration(name, before)
			m.Final = us.staysDown(u) && !us.hasNewService(before)
		} else if ports := us.portsOf(u, listening); len(ports) > 0 {
			m.Problem += fmt.Sprintf(": it now listens on %v", ports)
		}
		misses = append(misses, m)
	}
	return misses, err
}

// hasNewService reports whether a service runs that did not run at the arming. It may still take over a port.
func (us *units) hasNewService(before state.Arming) bool {
	for _, item := range us.listed(".service") {
		if (item.SubState == "running" || item.ActiveState == "activating") && !isIncidental(item.Name) &&
			!slices.Contains(before.Services, item.Name) && us.isEnabled(us.get(item.Name)) {
			return true
		}
	}
	return false
}
