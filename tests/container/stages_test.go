package container_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/container"
)

// elemental is an image of that family. Its stand-in for the family's program runs the
// scripts that are named for a stage, from the image and then from /oem.
func elemental(files ...file) []file {
	return append(files, container.Script("usr/bin/elemental", `for stage; do :; done
echo "$stage" >>/run/stages
for script in /system/oem/*."$stage" /oem/*."$stage"; do
	if [ -f "$script" ]; then sh -e "$script" || exit; fi
done`), file{Path: "system/oem/name.initramfs", Data: "test -f /run/elemental/active_mode; echo named-by-a-stage >/etc/hostname; echo boot >>/oem/boots"})
}

func TestAReleaseWhoseStageFailsIsGivenUp(t *testing.T) {
	lab := newLab(t)
	v1 := lab.Release("1", elemental()...)
	n := lab.Install(v1, container.Options{})
	n.Boot(1)
	n.WantOutput("cat /run/stages; uname -n", "pre-rootfs\nrootfs\ninitramfs\nnamed-by-a-stage")

	n.Run("echo 'echo mine >/run/from-oem' >/oem/own.initramfs")
	n.Upgrade(lab.Release("2", elemental(file{Path: "system/oem/z.initramfs", Data: "echo no such user; false"})...))
	wantFallback(n, v1, "checks", "run-stage --strict initramfs", "no such user")
	n.WantOutput("cat /run/from-oem /oem/boots", "mine\nboot\nboot\nboot")
}

func TestAStageThatFailedBeforeStopsNeitherABootNorAnUpgrade(t *testing.T) {
	lab := newLab(t)
	n := lab.Install(lab.Release("1", elemental()...), container.Options{})
	n.Boot(1)
	n.Run("echo false >/oem/own.initramfs")
	n.Boot(1)
	n.Run("osupgrade status", "a configuration stage failed")

	v2 := lab.Release("2", elemental()...)
	n.Boot(n.Upgrade(v2))
	n.WantVersion(v2)
	n.Run("rm /oem/own.initramfs")
	n.Boot(2)
	n.WantExit(1, "osupgrade status | grep 'stage failed'")
}
