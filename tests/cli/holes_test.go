package cli_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// A layer from tar --sparse leaves out the zeros that pad a kernel or an initramfs.
func TestGRUBLoadsAKernelAndAnInitramfsThatHaveHoles(t *testing.T) {
	const padding = 1 << 20
	var sparse, dense []file
	for _, f := range testimage.DebianKernel(runtime.GOARCH, testimage.KernelVersion)[:2] {
		sparse = append(sparse, file{Path: f.Path, Data: f.Data, Hole: padding})
		dense = append(dense, file{Path: f.Path, Data: f.Data + zeros(padding)})
	}
	kairos := append([]file{{Path: "usr/bin/kairos-agent"}, {Path: "system/oem", Dir: true}}, sparse...)

	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := rig.Install(t, release(t, "1", sparse...), layout)
		wantLoaded := func(id int, what string) {
			if view := d.GRUBView(); !view.Entries[id].Loads || view.Choice() != id {
				t.Errorf("GRUB cannot load deployment %d, with %s", id, what)
			}
			d.Run("verify").Want(t, 0)
		}
		wantLoaded(1, "sparse files")
		d.Advance(release(t, "2", dense...))
		wantLoaded(2, "files that may be clones of sparse ones")
		d.Advance(release(t, "3", kairos...))
		wantLoaded(3, "a sparse initramfs behind a family's archive")
	})
}

func TestFilledHolesAreCountedBeforeASlotIsGivenUp(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB, "--slot-size", "96M")
	d.Advance(release(t, "2"))
	initramfs := testimage.DebianKernel(runtime.GOARCH, testimage.KernelVersion)[1]
	initramfs.Hole = 96 << 20
	wantRefused(t, d, release(t, "3", initramfs), verdict{1, "no-space"})
	d.WantState("*2:good 1:good")
}

func TestASlotNeedsRoomOnlyForTheLastVersionOfAFile(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", shipped), api.AB, "--slot-size", "96M")
	d.Advance(release(t, "2", shipped))
	next := testimage.OS("3", shipped, file{Path: "usr/a", Data: zeros(50 << 20)}, file{Path: "usr/a", Data: zeros(50<<20) + "last"})
	next.Layers = []testimage.Layer{slices.Concat(next.Layers...)}
	d.Advance(next.Layout(t))
	d.Run("verify", "3").Want(t, 0)
}
