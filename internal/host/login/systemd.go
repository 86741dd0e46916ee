package login

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/pid1"
)

var sshUnits = []string{"*ssh*", "dropbear*"}

func connect(ctx context.Context) (*dbus.Conn, error) {
	return dbus.NewConnection(func() (*godbus.Conn, error) { return pid1.Dial(ctx, pid1.Socket) })
}

// askSystemd finds out which of the running servers start at boot, and adds those that a socket starts.
func askSystemd(ctx context.Context, servers []server) ([]server, error) {
	conn, err := connect(ctx)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) {
		return servers, nil // systemd is not running
	} else if err != nil {
		return nil, fmt.Errorf("ask systemd about SSH: %w", err)
	}
	defer conn.Close()
	for i, s := range servers {
		unit, err := conn.GetUnitNameByPID(ctx, uint32(s.pid))
		servers[i].startsAtBoot = err == nil && strings.HasSuffix(unit, ".service") && isWanted(ctx, conn, unit)
	}
	sockets, err := conn.ListUnitsByPatternsContext(ctx, []string{"listening", "running"}, sshUnits)
	if err != nil {
		return nil, fmt.Errorf("ask systemd for SSH's sockets: %w", err)
	}
	for _, socket := range sockets {
		if !strings.HasSuffix(socket.Name, ".socket") {
			continue
		}
		s, err := socketServer(ctx, conn, socket.Name)
		if err != nil {
			return nil, fmt.Errorf("ask systemd about %s: %w", socket.Name, err)
		}
		if s.program != "" {
			servers = append(servers, s)
		}
	}
	return servers, nil
}

// property gives the zero value if the unit lacks it.
func property[T any](ctx context.Context, conn *dbus.Conn, unit, kind, name string) (value T) {
	if p, err := conn.GetUnitTypePropertyContext(ctx, unit, kind, name); err == nil {
		value, _ = p.Value.Value().(T)
	}
	return value
}

func isWanted(ctx context.Context, conn *dbus.Conn, unit string) bool {
	return slices.ContainsFunc([]string{"WantedBy", "RequiredBy", "UpheldBy"}, func(name string) bool {
		return len(property[[]string](ctx, conn, unit, "Unit", name)) > 0
	})
}

// socketServer gives the zero value for a socket that starts nothing, or that the network does not reach.
func socketServer(ctx context.Context, conn *dbus.Conn, socket string) (s server, err error) {
	properties, err := conn.GetAllPropertiesContext(ctx, socket)
	if err != nil {
		return server{}, err
	}
	listeners, _ := properties["Listen"].([][]any) // each is a kind and an address
	for _, listener := range listeners {
		if address, err := netip.ParseAddrPort(fmt.Sprint(listener[1])); err == nil && !address.Addr().IsLoopback() {
			s.ports = append(s.ports, strconv.Itoa(int(address.Port())))
		}
	}
	if len(s.ports) == 0 {
		return server{}, nil
	}
	// With Accept=yes each connection gets an instance of a template.
	service := strings.TrimSuffix(socket, ".socket") + "@osupgrade.service"
	if triggers, _ := properties["Triggers"].([]string); properties["Accept"] != true && len(triggers) > 0 {
		service = triggers[0]
	}
	commands := property[[][]any](ctx, conn, service, "Service", "ExecStart") // each begins with a path and the arguments
	if len(commands) == 0 {
		return server{}, ctx.Err()
	}
	words, _ := commands[0][1].([]string)
	words = slices.DeleteFunc(words, func(word string) bool { return strings.Contains(word, "$") })
	s.program = fmt.Sprint(commands[0][0])
	s.options, _ = parseCommand(strings.Join(words, " "))
	s.startsAtBoot = isWanted(ctx, conn, socket)
	return s, nil
}

// isRestarting reports whether systemd is about to start an SSH server. It is also true if
// systemd does not answer.
func isRestarting(ctx context.Context) bool {
	conn, err := connect(ctx)
	if err != nil {
		return true
	}
	defer conn.Close()
	busy, err := conn.ListUnitsByPatternsContext(ctx, []string{"activating", "deactivating", "reloading"}, sshUnits)
	return err != nil || len(busy) > 0
}
