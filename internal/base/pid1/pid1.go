// Package pid1 connects to systemd's own socket, as systemctl does for root.
// That works where no D-Bus daemon runs, or where one confines its clients.
package pid1

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/godbus/dbus/v5"
)

// Socket is the private socket of the running systemd.
const Socket = "/run/systemd/private"

// Dial returns a connection that closes when ctx ends. The peer is systemd itself and not a bus, so no Hello is
// sent.
func Dial(ctx context.Context, socket string) (*dbus.Conn, error) {
	conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err == nil {
		err = finishHandshake(ctx, conn)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("no answer on %s: %w", socket, err), conn.Close())
	}
	return conn, nil
}

// Call connects, calls one of the Manager's methods, and drops its reply.
func Call(ctx context.Context, socket, method string, args ...any) error {
	conn, err := Dial(ctx, socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	return Manager(conn).CallWithContext(ctx, "org.freedesktop.systemd1.Manager."+method, 0, args...).Err
}

// Manager is the object that has systemd's methods.
func Manager(conn *dbus.Conn) dbus.BusObject {
	return conn.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
}

// finishHandshake makes sure that systemd has finished authentication before the first real call. A busy systemd
// reads the end of the handshake and the first call together. It then hangs up if the call passes file
// descriptors, and may leave any other call unanswered until more data arrives.
func finishHandshake(ctx context.Context, conn *dbus.Conn) error {
	const ping = "org.freedesktop.DBus.Peer.Ping"
	call := Manager(conn).GoWithContext(ctx, ping, 0, nil)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Minute) {
		select {
		case <-call.Done:
			return call.Err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
			Manager(conn).Go(ping, dbus.FlagNoReplyExpected, nil)
		}
	}
}
