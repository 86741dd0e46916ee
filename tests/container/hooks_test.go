package container_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/container"
)

const hooks = "usr/lib/osupgrade/hooks/"

func TestAPreArmHookThatFailsArmsNothing(t *testing.T) {
	lab, n, _ := goodNode(t, container.Options{Etc: []file{container.Script("osupgrade/hooks/pre-arm.d/10-veto", "echo not now; exit 1")}})
	n.Boot(1)
	v2 := lab.Release("2")
	n.WantExit(4, "osupgrade upgrade "+v2.Name, "not armed", "not now")
	n.Run("rm /etc/osupgrade/hooks/pre-arm.d/10-veto")
	n.Upgrade(v2)
	n.Run("osupgrade history", "hook-failed", "| not now")
}

func TestOnlyTheHookThatAPowerCutStoppedRunsAgain(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{})
	hangOnce := func(stage string) file {
		return container.Script(hooks+stage+".d/60-hang", "echo $OSUPGRADE_STAGE $OSUPGRADE_FROM_DIGEST $OSUPGRADE_TO_DIGEST >>/var/runs\n"+
			"[ $(grep -c $OSUPGRADE_STAGE /var/runs) = 2 ] || { touch /run/hanging-in-$OSUPGRADE_STAGE; sleep 1000; }")
	}
	v2 := lab.Release("2", hangOnce("first-boot"), hangOnce("confirmed"), container.Script(hooks+"first-boot.d/55-once", "echo once >>/var/runs"))
	n.Upgrade(v2)
	for _, stage := range []string{"first-boot", "confirmed"} {
		n.PowerOn(2)
		n.Eventually("test -e /run/hanging-in-" + stage)
		n.PowerCut()
	}
	n.Boot(2)
	n.WantVersion(v2)
	ends := " " + v1.Digest + " " + v2.Digest
	n.WantOutput("cat /var/runs", "once\nfirst-boot"+ends+"\nfirst-boot"+ends+"\nconfirmed"+ends+"\nconfirmed"+ends)
}

func TestAFailedFirstBootHookRebootsAtOnceAndTheOldSystemUndoesIt(t *testing.T) {
	lab := newLab(t)
	v1 := lab.Release("1", container.Script(hooks+"rolled-back.d/undo", "echo undone $OSUPGRADE_TO_VERSION >>/var/runs"))
	n := lab.Install(v1, container.Options{})
	n.Upgrade(lab.Release("2", container.Script(hooks+"first-boot.d/migrate", "echo migrated >>/var/runs; echo no such table; exit 1")))
	wantFallback(n, v1, "checks", "first-boot.d/migrate", "no such table")
	n.WantOutput("cat /var/runs", "migrated\nundone 2")
}

func TestHooksWaitForABootWithTheDataPartition(t *testing.T) {
	lab, n, _ := goodNode(t, container.Options{})
	n.Disk.Advance(lab.Release("2", container.Script(hooks+"first-boot.d/migrate", "touch /run/migrated")).Name)
	spare := n.CopyDisk()
	destroyData(n)
	n.Boot(2)
	n.AwaitUnits()
	n.WantExit(1, "test -e /run/migrated || ls /run/systemd/system | grep hooks")

	n.PowerCut()
	n.Disk.Path = spare
	n.Boot(2)
	n.Run("test -e /run/migrated")
}
