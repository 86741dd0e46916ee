// Package node is the flow: it installs, upgrades, confirms and rolls back one
// machine, booted or offline.
//
// Each call takes the node's lock, reads the state from the disk, and lets go
// again. Nothing is kept in memory between calls, so each can be killed and
// made again.
package flow

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/image"
)

const (
	recordsDir = "records"
	// RecordsDir is where, on a booted node, the agent and the job keep small
	// files of their own. It works when the data partition does not.
	RecordsDir = live.Boot + "/" + recordsDir
	// RescueFile, below the boot partition, keeps the node reachable without data.
	RescueFile = recordsDir + "/rescue.json"
)

// Node is a machine that osupgrade installed.
type Node struct {
	// Disk names a block device or an image file. Empty means the running system.
	Disk string
	// Config loads the configuration, given the directory that stands for the
	// node's /etc, or "" for the real one. If nil, the default files are read.
	Config func(etc string) (config.Config, error)
	// Progress, if set, hears how a pull goes.
	Progress func(image.Progress)
}

// store keeps the deployments' trees. It is all that the layouts differ in.
type store interface {
	Places() ([]string, error)
	Room() (count int, size int64)
	Shares() bool
	Root(place string) (string, error)
	RootArgs(place string) []string
	Create(ctx context.Context, id int, from string, kept []string) (place, root string, err error)
	Commit(place string, seal func() error) error
	Remove(ctx context.Context, place string) error
	Close() error
}

// Outcome says what a command that changes something has done.
type Outcome string

// The outcomes of success.
const (
	Unchanged  Outcome = "unchanged"
	Installed  Outcome = "installed"
	Staged     Outcome = "staged"
	Armed      Outcome = "armed"
	Confirmed  Outcome = "confirmed"
	RolledBack Outcome = "rolled-back"
	Pruned     Outcome = "pruned"
	Repaired   Outcome = "repaired"
	DryRun     Outcome = "dry-run"
)

// Result is the answer of a command that changes something.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	Message string  `json:"message"`

	Deployment int    `json:"deployment,omitempty"`
	Version    string `json:"version,omitempty"`
	Image      string `json:"image,omitempty"`
	Digest     string `json:"digest,omitempty"`

	Bytes   *Bytes   `json:"bytes,omitempty"`
	Preview *Preview `json:"preview,omitempty"`
	// Actions lists what a repair or a prune did.
	Actions []string `json:"actions,omitempty"`
}

// Bytes says what a pull cost.
type Bytes struct {
	Fetched int64 `json:"fetched"`
	Reused  int64 `json:"reused"`
	Written int64 `json:"written"`
}

func result(outcome Outcome, reason string, d *state.Deployment, message string) Result {
	return Result{
		Outcome: outcome, Reason: reason, Message: message,
		Deployment: d.Info.ID, Version: d.Info.Version, Image: d.Info.Image, Digest: d.Info.Digest,
	}
}

// ImageOptions says how the configuration wants images fetched and verified.
func ImageOptions(c config.Config) image.Options {
	c.ApplyProxy()
	trust := image.Trust{Keys: c.Trust.Keys, Policy: c.Trust.Policy}
	for _, id := range c.Trust.Keyless {
		trust.Keyless = append(trust.Keyless, image.Identity(id))
	}
	return image.Options{Trust: trust, AuthFile: c.AuthFile, Insecure: !c.TLSVerify, LimitRate: c.LimitRate}
}

// ExtractOptions says how the configuration wants images unpacked.
func ExtractOptions(c config.Config, progress func(image.Progress)) image.ExtractOptions {
	return image.ExtractOptions{Workers: c.Workers, LowMemory: c.LowMemory, Progress: progress}
}
