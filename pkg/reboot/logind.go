package reboot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/pid1"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// Now asks logind to reboot the machine, and returns once it has agreed. While
// a program inhibits shutdown the error is a *Wait that names it. A system
// without logind has no inhibitors, and there systemd is asked directly.
//
// Now refuses on a machine that osupgrade did not boot.
func Now(ctx context.Context) error { return thisMachine.reboot(ctx) }

// machine holds the paths of the kernel command line, the system bus and systemd's socket.
type machine struct{ cmdline, systemBus, systemdSocket string }

var thisMachine = machine{
	cmdline:       "/proc/cmdline",
	systemBus:     "unix:path=/run/dbus/system_bus_socket",
	systemdSocket: pid1.Socket,
}

const (
	logindName    = "org.freedesktop.login1"
	logindPath    = "/org/freedesktop/login1"
	logindManager = logindName + ".Manager"
	// Without this flag logind before version 257 lets root past inhibitors.
	rootChecksInhibitors = uint64(1)
	busTimeout           = time.Minute
)

var errNoLogind = errors.New("logind is not there")

func (m machine) reboot(ctx context.Context) error {
	if err := m.checkOurs(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	err := m.askLogind(ctx)
	if !errors.Is(err, errNoLogind) {
		return err
	}
	if direct := pid1.Call(ctx, m.systemdSocket, "StartUnit", "reboot.target", "replace-irreversibly"); direct != nil {
		return fmt.Errorf("cannot reboot: %w, and systemd: %w: reboot by hand", err, direct)
	}
	return nil
}

func (m machine) checkOurs() error {
	cmdline, err := os.ReadFile(m.cmdline)
	if err != nil {
		return fmt.Errorf("cannot tell whether osupgrade booted this machine: %w", err)
	}
	for arg := range strings.FieldsSeq(string(cmdline)) {
		if strings.HasPrefix(arg, "osupgrade.deployment=") {
			return nil
		}
	}
	return fault.Usage.Errorf(reason.NotANode, "osupgrade did not boot this machine, and will not reboot it")
}

// askLogind does not use go-systemd's login1, whose Reboot returns no error.
func (m machine) askLogind(ctx context.Context) error {
	bus, err := dbus.Connect(m.systemBus, dbus.WithContext(ctx))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("%w (%w)", errNoLogind, err)
	}
	if err != nil {
		// The bus exists, so logind may have inhibitors. Do not bypass it.
		return fmt.Errorf("the system bus does not answer: %w: try again, or reboot by hand", cmp.Or(ctx.Err(), err))
	}
	defer bus.Close()
	logind := bus.Object(logindName, logindPath)

	// Check first: some versions of logind ignore the inhibitors of the calling
	// user even with the flag, and none says who holds one.
	if err := checkInhibitors(ctx, logind); err != nil {
		return err
	}
	err = logind.CallWithContext(ctx, logindManager+".RebootWithFlags", 0, rootChecksInhibitors).Err
	if errorName(err) == "org.freedesktop.DBus.Error.UnknownMethod" {
		err = logind.CallWithContext(ctx, logindManager+".Reboot", 0, false).Err
	}
	if err == nil || shuttingDown(ctx, logind) {
		return nil
	}
	if errorName(err) == logindName+".OperationInProgress" {
		return Waitf(ReasonInhibitor, "logind to finish another operation")
	}
	if inhibited := checkInhibitors(ctx, logind); errors.Is(inhibited, fault.Later) {
		return inhibited
	}
	return fmt.Errorf("logind refused to reboot: %w", err)
}

type inhibitor struct {
	What, Who, Why, Mode string
	UID, PID             uint32
}

func checkInhibitors(ctx context.Context, logind dbus.BusObject) error {
	var all []inhibitor
	if err := logind.CallWithContext(ctx, logindManager+".ListInhibitors", 0).Store(&all); err != nil {
		switch errorName(err) {
		case "org.freedesktop.DBus.Error.ServiceUnknown", "org.freedesktop.systemd1.UnitMasked", "org.freedesktop.systemd1.NoSuchUnit":
			return fmt.Errorf("%w (%w)", errNoLogind, err)
		}
		return fmt.Errorf("asking logind for inhibitors: %w", err)
	}
	var holders []string
	for _, i := range all {
		if strings.HasPrefix(i.Mode, "block") && slices.Contains(strings.Split(i.What, ":"), "shutdown") {
			holders = append(holders, fmt.Sprintf("%q (process %d: %q)", i.Who, i.PID, i.Why))
		}
	}
	if len(holders) > 0 {
		return Waitf(ReasonInhibitor, "the shutdown inhibitor of %s", strings.Join(holders, " and "))
	}
	return nil
}

func shuttingDown(ctx context.Context, logind dbus.BusObject) bool {
	var preparing bool
	err := logind.CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, logindManager, "PreparingForShutdown").Store(&preparing)
	return err == nil && preparing
}

func errorName(err error) string {
	if e, ok := errors.AsType[dbus.Error](err); ok {
		return e.Name
	}
	return ""
}
