package boot

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/live"
)

// carryData makes the copies that adopt --carry has asked for. Only an adopted machine has any.
func (b *boot) carryData(ctx context.Context) error {
	return adopted.MakeCopies(b.data, func(c adopted.Copy) (dir string, release func(), err error) {
		logrus.Infof("copying %s (%s) from the old system", text.Line(c.Path), text.Bytes(c.Bytes))
		patient := config.Default()
		patient.Health.Timeout += c.Allowance()
		b.setDeadline(patient)
		if c.Volume == nil {
			return b.root.path(live.MachineRoot), func() {}, nil
		}
		dir = b.root.path(live.Machine + "/source")
		return dir, func() { warn("unmount "+dir, b.mounter.Unmount(dir, 0)) }, attachVolume(ctx, c.Volume, dir)
	})
}
