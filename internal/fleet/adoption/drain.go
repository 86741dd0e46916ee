// Package adoption drains a Kubernetes node before adopt reboots it, and puts it back into service afterwards.
//
// Such a machine has no agent yet, and often no credentials of osupgrade's. The drain leaves a record that
// both of its systems can read, so either can end it.
package adoption

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

// Machine is an adopted machine, on either of its systems.
type Machine struct {
	Host cluster.Host
	// Record is the file that exists while the Node is out of service.
	Record string
	// Interval is the time between rounds of evictions.
	Interval time.Duration
}

// Local is the machine that this process runs on.
func Local() Machine {
	root := "/"
	if live.Adopted() {
		root = live.MachineRoot
	}
	return Machine{Host: cluster.Local().Host, Record: filepath.Join(root, adopted.Ours, "drain.json"), Interval: 5 * time.Second}
}

// drained is the content of the record.
type drained struct {
	Format int    `json:"format"`
	Node   string `json:"node"`
	// BootID is that of the boot which drained the Node.
	BootID string         `json:"bootId"`
	Rest   record.Unknown `json:",embed"`
}

// Drain prepares the reboot that follows a command's result, and adds to its message. On a machine that runs no
// kubelet it does nothing. After an error the machine must not reboot, and is back in service.
func (m Machine) Drain(ctx context.Context, c config.Config, r api.Result) (api.Result, error) {
	if !c.Reboot.Drain.Enabled || !m.Host.RunsKubelet(ctx) {
		return r, nil
	}
	name, err := m.Host.NodeName(ctx, c)
	if err == nil {
		err = m.drain(ctx, c, name)
	}
	if err != nil {
		return r, fault.Later.Errorf(reason.Drain, "%s, but the machine was not rebooted, since its Kubernetes Node could not be drained: %s. "+
			"Run `kubectl drain %s --ignore-daemonsets --delete-emptydir-data`, reboot, and once the machine is back run `kubectl uncordon %[3]s`", r.Message, err.Error(), name)
	}
	r.Message += "; Node " + name + " is drained, and is uncordoned after the reboot"
	if r.Outcome == api.Armed {
		r.Message += " if the image is confirmed (after a fallback, run `osupgrade repair --release` for that)"
	}
	return r, nil
}

func (m Machine) drain(ctx context.Context, c config.Config, name string) error {
	access, err := m.Host.Access(ctx, c, name)
	if err != nil {
		return err
	}
	bootID, err := m.Host.BootID()
	if err != nil {
		return err
	}
	if reported := access.Node.Status.NodeInfo.BootID; reported != "" && reported != bootID {
		return fmt.Errorf("the Node %s has not reported this boot, and may be another machine: check its name, and set it in reboot.kubernetes.node", name)
	}
	o := c.Reboot.Drain
	drainer, err := kubernetes.NewDrainer(access.Server, name, reboot.DrainOptions{
		Taint: o.Taint && !access.IsKubelets, PodSelector: o.PodSelector, NamespaceSelector: o.NamespaceSelector, Force: o.Force, DeleteEmptyDirData: o.DeleteEmptyDirData,
	})
	if err != nil {
		return err
	}
	// The record comes first, so that no cordon is forgotten after a kill.
	if err := record.Save(m.Record, drained{Format: record.Format, Node: name, BootID: bootID}); err != nil {
		return err
	}
	if err = m.acquire(ctx, drainer, o.Timeout); err == nil {
		return nil
	}
	if _, releaseErr := m.Release(context.WithoutCancel(ctx), c); releaseErr != nil {
		logrus.Warn(releaseErr)
	}
	return err
}

// acquire repeats its request until the Node is drained, or until waiting cannot help.
func (m Machine) acquire(ctx context.Context, drainer reboot.Coordinator, timeout time.Duration) error {
	for deadline, said := time.Now().Add(timeout), ""; ; {
		err := drainer.Acquire(ctx, reboot.Target{})
		switch {
		case err == nil, ctx.Err() != nil, apierrors.IsForbidden(err):
			return cmp.Or(context.Cause(ctx), err)
		case time.Now().After(deadline):
			return fmt.Errorf("after %s (reboot.drain.timeout): %w", timeout, err)
		case err.Error() != said:
			said = err.Error()
			logrus.Warnf("draining the Node: %s", said)
		}
		select {
		case <-ctx.Done():
		case <-time.After(m.Interval):
		}
	}
}
