// Package node installs, upgrades and rolls back a machine, booted or offline. The osupgrade command is built on
// it, and it keeps the same promises: each call can be cancelled or killed, and then repeated.
//
// Calls that touch a disk need root. Warnings go to logrus's standard logger. Package api has the results.
package node

import (
	"cmp"
	"os/exec"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// Options apply to every call on a node.
type Options struct {
	Settings
	// Binary is the osupgrade program that a new deployment gets as its init,
	// unless the image ships one. The default is the osupgrade on PATH.
	Binary string
	// Progress, if set, is called as layers are read.
	Progress func(image.Progress)
}

// Settings override the node's own configuration, as the command's flags do. A nil or empty field overrides
// nothing.
type Settings struct {
	// ConfigFile is read in place of the files under /etc/osupgrade.
	ConfigFile string
	// Keys are files of cosign public keys, and replace the configured signers.
	Keys []string
	// Policy is a containers-policy.json.
	Policy string
	// AuthFile has the registry's credentials.
	AuthFile  *string
	TLSVerify *bool
	// LimitRate is in bytes a second, and Workers in cores.
	LimitRate *int64
	Workers   *int
	LowMemory *bool
}

// Node is the running system or a disk. It holds nothing open between calls. Calls that only read can run at the
// same time as any other, in any process. A call that writes waits up to 30 seconds for another writer, and then
// fails with the reason "busy".
type Node struct {
	flow     flow.Node
	disk     string
	settings config.Overrides
}

// Open returns the running system. Its methods fail with the reason "not-a-node" unless osupgrade booted it.
func Open(o Options) *Node { return open(machine.Booted{}, host.Running(), "", o) }

// OpenDisk returns a block device or an image file that is not the running system. It uses that disk's own
// configuration. For Install, the file need not exist.
func OpenDisk(path string, o Options) *Node { return open(machine.Offline(path), nil, path, o) }

func open(m machine.Machine, h *host.Host, disk string, o Options) *Node {
	settings := config.Overrides(o.Settings)
	onPath, _ := exec.LookPath("osupgrade") // only Install and Upgrade need it, and they say so
	binary := cmp.Or(o.Binary, onPath, "/usr/bin/osupgrade")
	return &Node{flow: flow.Node{Machine: m, Host: h, Config: settings.Load, Binary: binary, Progress: o.Progress}, disk: disk, settings: settings}
}

// The classes of error, for errors.Is. Any other error is a plain failure.
var (
	// ErrSettings means that an argument, the configuration or another setting is wrong.
	ErrSettings error = fault.Usage
	// ErrRefused means that the image is at fault. Trying again will not help.
	ErrRefused error = fault.Refused
	// ErrLater means that the problem may be temporary.
	ErrLater error = fault.Later
	// ErrFailedBefore means that the image has already failed on this node.
	ErrFailedBefore error = fault.FailedBefore
)

// Reason returns an error's cause as a word that never changes, such as "iso-image" or "no-signature".
// docs/reasons.md lists them. It returns "error" if there is no better one, and "" for nil.
func Reason(err error) string {
	if err == nil {
		return ""
	}
	_, reason := fault.Of(err)
	return string(reason)
}
