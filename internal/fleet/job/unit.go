package job

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/pid1"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

const (
	systemdName = "org.freedesktop.systemd1"
	busTimeout  = time.Minute
)

// startUnit runs the worker under the systemd of the host at root. That takes
// root and no capability, so it works in a Plan's unprivileged prepare step.
func startUnit(ctx context.Context, root, name string, stdin, stdout *os.File) error {
	if os.Geteuid() != 0 {
		return fault.Usage.Errorf(reason.NeedsRoot, "the job needs root, to start a unit on the host: set runAsUser: 0")
	}
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	err := pid1.Call(ctx, filepath.Join(root, pid1.Socket), "StartTransientUnit", name, "fail", unitProperties(stdin, stdout), []systemd.PropertyCollection{})
	if refusal, ok := errors.AsType[dbus.Error](err); ok &&
		(refusal.Name == systemdName+".TransactionIsDestructive" || refusal.Name == systemdName+".ShuttingDown") {
		return fault.RebootPending.Errorf(reason.RebootPending, "the node is shutting down; the next run after the reboot reports the result")
	}
	if err != nil {
		return fault.Later.Errorf(reason.NoSystemd, "the host's systemd did not start the work: %w", err)
	}
	return nil
}

func unitProperties(stdin, stdout *os.File) []systemd.Property {
	properties := []systemd.Property{
		systemd.PropDescription("osupgrade, for a Kubernetes job"),
		systemd.PropExecStart([]string{Program, WorkerCommand}, true),
	}
	add := func(name string, value dbus.Variant) {
		properties = append(properties, systemd.Property{Name: name, Value: value})
	}
	add("StandardInputFileDescriptor", dbus.MakeVariant(dbus.UnixFD(stdin.Fd())))
	add("StandardOutputFileDescriptor", dbus.MakeVariant(dbus.UnixFD(stdout.Fd())))
	add("StandardError", dbus.MakeVariant("journal"))
	// Look for credentials where a root shell would.
	add("Environment", dbus.MakeVariant([]string{"HOME=/root"}))
	// Unload the unit even if it fails, so that it does not leave the system degraded.
	add("CollectMode", dbus.MakeVariant("inactive-or-failed"))
	// Staging comes before the drain, beside the node's workloads and perhaps etcd.
	// The limits are those of osupgrade.service.
	add("Nice", dbus.MakeVariant(int32(10)))
	add("CPUWeight", dbus.MakeVariant(uint64(20)))
	add("IOWeight", dbus.MakeVariant(uint64(20)))
	add("MemoryHigh", dbus.MakeVariant(uint64(768<<20)))
	add("MemoryMax", dbus.MakeVariant(uint64(1<<30)))
	return properties
}
