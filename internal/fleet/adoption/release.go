package adoption

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

// Drained gives the name of the Node while a drain keeps it out of service, and otherwise "".
func (m Machine) Drained() string {
	d, _ := record.Load[drained](m.Record) // Release reports a record that cannot be read
	return d.Node
}

// Release ends the drain, if there is one, and then gives the Node's name.
func (m Machine) Release(ctx context.Context, c config.Config) (name string, err error) {
	d, err := record.Load[drained](m.Record)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case errors.Is(err, record.ErrDamaged):
		d.Node, err = m.Host.NodeName(ctx, c)
	}
	if err != nil {
		return "", err
	}
	if err := m.Uncordon(ctx, c, d.Node); err != nil {
		return "", fmt.Errorf("%w, and delete %s if this machine has left the cluster", err, m.Record)
	}
	return d.Node, os.Remove(m.Record)
}

// ReleaseAfterReboot is Release, except in the boot that drained the Node, whose reboot is still to come.
func (m Machine) ReleaseAfterReboot(ctx context.Context, c config.Config) error {
	d, err := record.Load[drained](m.Record)
	if now, _ := m.Host.BootID(); err == nil && d.BootID == now {
		return nil
	}
	_, err = m.Release(ctx, c)
	return err
}

// Uncordon removes what a drain has put on the Node. A cordon that somebody else has set stays.
func (m Machine) Uncordon(ctx context.Context, c config.Config, name string) error {
	access, err := m.Host.Access(ctx, c, name)
	var drainer reboot.Coordinator
	if err == nil {
		drainer, err = kubernetes.NewDrainer(access.Server, name, reboot.DrainOptions{})
	}
	if err == nil {
		err = drainer.Release(ctx, reboot.Target{}, reboot.Cancelled)
	}
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	return fault.Later.Wrap(reason.Drain, fmt.Errorf("the Node %s, which adopt has drained, is still cordoned: %w; run `kubectl uncordon %[1]s`", name, err))
}
