package health

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"github.com/osupgrade/osupgrade/internal/pid1"
)

func defaultTarget(ctx context.Context) error {
	return withSystemd(ctx, func(conn *dbus.Conn) error { return wantActive(ctx, conn, "default.target") })
}

// bootComplete starts the target, which nothing else does on a node without
// systemd-boot.
func bootComplete(ctx context.Context) error {
	const target = "boot-complete.target"
	return withSystemd(ctx, func(conn *dbus.Conn) error {
		done := make(chan string, 1)
		if _, err := conn.StartUnitContext(ctx, target, "replace", done); err != nil {
			return fmt.Errorf("start %s: %w", target, err)
		}
		// A slow job goes on, and the next round joins it. Meanwhile the caller
		// hears which unit it waits for.
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(5 * time.Second):
		}
		return wantActive(ctx, conn, target)
	})
}

func withSystemd(ctx context.Context, use func(*dbus.Conn) error) error {
	conn, err := dbus.NewConnection(func() (*godbus.Conn, error) { return pid1.Dial(ctx, pid1.Socket) })
	if err != nil {
		return fmt.Errorf("systemd does not answer: %w", err)
	}
	defer conn.Close()
	return use(conn)
}

func wantActive(ctx context.Context, conn *dbus.Conn, unit string) error {
	property, err := conn.GetUnitPropertyContext(ctx, unit, "ActiveState")
	if err != nil {
		return fmt.Errorf("ask systemd about %s: %w", unit, err)
	}
	var state string
	if err := property.Value.Store(&state); err != nil || state == "active" {
		return err
	}
	return fmt.Errorf("%s is %s%s", unit, state, obstacles(ctx, conn))
}

// obstacles names the units that are likely to be the cause.
func obstacles(ctx context.Context, conn *dbus.Conn) string {
	units, err := conn.ListUnitsFilteredContext(ctx, []string{"failed", "activating", "active"})
	if err != nil {
		return ""
	}
	var found []string
	for _, u := range units {
		if u.ActiveState != "active" || u.Name == "emergency.target" || u.Name == "rescue.target" {
			found = append(found, fmt.Sprintf("; %s is %s", u.Name, u.ActiveState))
		}
	}
	slices.Sort(found)
	return strings.Join(found[:min(len(found), 8)], "")
}
