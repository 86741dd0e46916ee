package installed

import (
	"context"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/layout/ext4"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

func (d *Disk) repairSuperblocks(ctx context.Context) {
	mend := func(name partition.Name) []string { return ext4.RepairSuperblock(ctx, d.disk.Filesystem(name)) }
	d.Repairs = slices.Concat(d.Repairs, mend(partition.Boot), d.data.RepairSuperblock(ctx), mend(partition.RootA), mend(partition.RootB))
}

// MendStore repairs damage that keeps the store from being mounted, and says what it did.
// It is for an offline disk, since a running node has its store mounted.
func (d *Disk) MendStore() (actions []string, err error) {
	if d.mendStore == nil {
		return nil, nil
	}
	return d.mendStore()
}

func checkTools() []api.Finding {
	_, err := tool.Mke2fs.Path()
	return []api.Finding{finding.Of(finding.Tools, err, "mke2fs is there", "install e2fsprogs, or work from a rescue system that has it")}
}
