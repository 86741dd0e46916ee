package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/osupgrade/osupgrade/internal/state"
)

// Reach notes how people get to this machine.
func (n Network) Reach(ctx context.Context) state.Reach {
	r, table := state.Reach{Addresses: n.addresses()}, n.routingTable()
	for _, route := range table {
		if route.Gateway.IsValid() && !table.isRedundant(route.To) && !slices.Contains(r.Routes, route.String()) {
			r.Routes = append(r.Routes, route.String())
		}
	}
	for _, listener := range sshListeners() {
		if greet(ctx, listener) == nil && !slices.Contains(r.SSH, listener.String()) {
			r.SSH = append(r.SSH, listener.String())
		}
	}
	return r
}

func (n Network) addresses() (list []string) {
	for _, l := range n.Links {
		for _, a := range l.Addresses {
			list = append(list, a.Addr().String())
		}
	}
	return list
}

// lacks lists the addresses that the network does not have, and the routes whose packets it
// would not send to the same gateway. Any route that covers the destination will do.
func (n Network) lacks(before state.Reach) []string {
	addresses, table := n.addresses(), n.routingTable()
	return slices.Concat(
		slices.DeleteFunc(slices.Clone(before.Addresses), func(a string) bool { return slices.Contains(addresses, a) }),
		slices.DeleteFunc(slices.Clone(before.Routes), func(text string) bool {
			old, err := parseRoute(text)
			return err == nil && slices.ContainsFunc(table.lookUp(old.To), func(r Route) bool { return r.Gateway == old.Gateway })
		}),
	)
}

// Check fails unless the machine can be reached as it was.
func Check(ctx context.Context, before state.Reach) error {
	n, err := readLinks(isWiredCard)
	if err != nil {
		return err
	}
	if missing := n.lacks(before); len(missing) > 0 {
		return fmt.Errorf("the old system had these addresses and routes, and they are not back: %s", strings.Join(missing, ", "))
	}
	for _, text := range before.SSH {
		listener, err := netip.ParseAddrPort(text)
		if err == nil {
			err = greet(ctx, listener)
		}
		if err != nil {
			return fmt.Errorf("the old system took SSH logins on %s, and this one does not: %w", text, err)
		}
	}
	return nil
}

// sshListeners lists the sockets that may be an SSH server's. One that systemd holds counts on port 22.
func sshListeners() (listeners []netip.AddrPort) {
	const listening, sshPort = 10, 22
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	// A process may end meanwhile, and a kernel may lack IPv6.
	var held []string
	all, _ := proc.AllProcs()
	for _, p := range all {
		if name, _ := p.Comm(); name == "sshd" || name == "dropbear" {
			targets, _ := p.FileDescriptorTargets()
			held = append(held, targets...)
		}
	}
	four, _ := proc.NetTCP() //nolint:staticcheck // its successor needs a kernel module that a machine may lack
	six, _ := proc.NetTCP6() //nolint:staticcheck // the same
	for _, socket := range append(four, six...) {
		ip, _ := netip.AddrFromSlice(socket.LocalAddr)
		if socket.St == listening && (socket.LocalPort == sshPort || slices.Contains(held, fmt.Sprintf("socket:[%d]", socket.Inode))) {
			listeners = append(listeners, netip.AddrPortFrom(ip.Unmap(), uint16(socket.LocalPort)))
		}
	}
	return listeners
}

// greet fails unless an SSH server answers on this machine. The kernel takes the address
// that stands for all to mean loopback.
func greet(ctx context.Context, listener netip.AddrPort) error {
	const patience, greeting = 15 * time.Second, "SSH-"
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", listener.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	said := make([]byte, len(greeting))
	if _, err := io.ReadFull(conn, said); err != nil || string(said) != greeting {
		return errors.Join(errors.New("what listens there is no SSH server"), err)
	}
	return nil
}
