package vm_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// One upgrade shows four promises that tests/cli checks in depth on image files.
func TestASignedUpgradeSurvivesAKillAndKeepsSecrets(t *testing.T) {
	vm.Long(t)
	lab, key := vm.NewLab(t, debian.Small), testsign.NewKey(t)
	sign := func(r vm.Release) {
		key.Sign(t, strings.Replace(r.Name, vm.RegistryName, lab.Registry.Host, 1), testsign.Bundle)
	}
	v1, v2 := lab.Release("1.0.0"), lab.Release("2.0.0", vm.File{Path: "usr/share/new", Data: testimage.Noise(1, 1<<20)})
	sign(v1)
	n := lab.Install(v1, vm.Options{Layout: "snapshot", InstallArgs: []string{"--key", key.Public}})
	n.Boot()
	n.Run("umask 077; echo hunter2 | tee /etc/secret /var/lib/secret")

	t.Log("an image is refused until it is signed")
	wantIn(t, n.WantExit(3, "osupgrade upgrade --json "+v2.Name).Stdout, "no-signature")
	sign(v2)

	t.Log("the upgrade is killed while it writes the snapshot, and is run again")
	n.WantExit(137, "mkfifo /run/progress; osupgrade upgrade "+v2.Name+" 2>/run/progress &"+
		" { grep -q 'putting the files in place'; kill -KILL $!; wait $!; } </run/progress")
	var result api.Result
	testenv.Check(t, json.Unmarshal([]byte(n.Run("osupgrade upgrade --json "+v2.Name)), &result))
	if cost := result.Bytes; cost.Fetched > 2<<20 || cost.Written > 2<<20 || cost.Reused < 100<<20 {
		t.Errorf("a change of 1 MiB cost %+v", cost)
	}
	rebootInto(n, result.Deployment)
	n.WantVersion(v2)

	t.Log("only root can read the node's secrets, or any copy of them, and only root can change the image")
	const asNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups "
	const search = "grep -rlsF -e hunter2 -e 'PRIVATE KEY' /etc /var/lib/secret /run/osupgrade/data /run/osupgrade/boot; :"
	wantIn(t, n.Run(search), "/etc/secret", "/var/lib/secret", "/run/osupgrade/data/")
	n.WantOutput(asNobody+search, "")
	n.WantExit(2, asNobody+"osupgrade rollback")
}
