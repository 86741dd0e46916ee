package vm_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

func TestASecurityUpdateArrivesAsADelta(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Unpatched)
	v1 := lab.ReleaseAs("stable", "1.0.0")
	n := lab.Install(v1, vm.Options{
		Layout: "snapshot", Size: "6G",
		Etc: []vm.File{{Path: "osupgrade/config.yaml", Data: "interval: 5s\nlowMemory: true\nreboot: {coordinator: none}\n"}},
	})
	lab.UseRoot(debian.Node)
	v2 := lab.Release("2.0.0")
	if r := lab.Osupgrade("delta", v1.Name, v2.Name); r.Code != 0 {
		t.Fatal(r)
	}
	lab.ReleaseAs("stable", "2.0.0")
	v3 := lab.Release("3.0.0")
	// With the layer emptied, only the delta can serve.
	layer, err := debian.Node.Layer(t.Context())
	testenv.Check(t, err)
	digest, err := layer.Digest()
	testenv.Check(t, err)
	testenv.Check(t, os.Truncate(filepath.Join(lab.Registry.Dir, "docker/registry/v2/blobs/sha256", digest.Hex[:2], digest.Hex, "data"), 0))

	n.PowerOn()
	n.WantBoots(1, 2)
	n.WaitUp()
	n.WantVersion(v2)
	n.WantOutput("uname -r", filepath.Base(filepath.Dir(lab.RootFile("usr/lib/modules/*/modules.dep").Path)))

	// A running node, too, hands its proof on, and so has not read the snapshot back.
	n.Run("systemctl stop osupgrade")
	n.Upgrade(v3)
	n.WantOutput(`python3 -c 'import json; print(len({d["proof"]["time"] for d in json.load(open("/run/osupgrade/boot/records/state.json"))["deployments"]}))'`, "1")
	n.Run("osupgrade verify 3")
}
