// Package flow has the order of each command's steps. The decisions are in
// package state, and all I/O is behind three seams: machine, layout and host.
//
// Each call opens the machine, derives the state from its disk, and lets go
// again. Nothing is kept in memory between calls, so each can be killed and
// made again.
package flow

import (
	"context"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Node is a machine that osupgrade installed.
type Node struct {
	Machine machine.Machine
	// Host is the system that runs on the machine. An offline disk has none.
	Host *host.Host
	// Config loads the configuration, given the directory that stands for the
	// node's /etc, or "" for the real one.
	Config func(etc string) (config.Config, error)
	// Binary is the osupgrade that a new deployment gets, unless its image has one.
	Binary string
	// Progress, if set, hears how a pull goes.
	Progress func(image.Progress)
}

// Booted is the running system, as osupgrade itself acts on it.
func Booted(load func(etc string) (config.Config, error)) *Node {
	return &Node{Machine: machine.Booted{}, Host: host.Running(), Config: load, Binary: deployment.Self}
}

// Offline reports whether the node is a disk on which nothing runs.
func (n *Node) Offline() bool { return n.Host == nil }

// working notes what works now, and so must work in a trial.
func (n *Node) working(ctx context.Context) (state.Arming, error) {
	if n.Offline() {
		return state.Arming{}, nil
	}
	return n.Host.Health.Working(ctx)
}

func result(outcome api.Outcome, code reason.Code, d *state.Deployment, message string) api.Result {
	return api.Result{
		Outcome: outcome, Reason: string(code), Message: message,
		Deployment: d.Info.ID, Version: d.Info.Version, Image: d.Info.Image, Digest: d.Info.Digest,
	}
}

// inOrder takes steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }
