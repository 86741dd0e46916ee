package container_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/container"
)

// These images have stand-ins for their makers' stages, with the steps that would undo a node's settings.

// cloudConfigRunner stands in for a family's program. It knows hostname, commands, and files of one line.
func cloudConfigRunner(path string) file {
	return container.Script(path, `for stage; do :; done
cat /system/oem/*.yaml /oem/*.yaml 2>/dev/null | while read -r line; do
	case $line in rootfs: | initramfs: | network:) section=$line ;; esac
	[ "$section" = "$stage:" ] || continue
	case $line in
	"- commands:"* | "- files:"* | "- {}") ;;
	"- hostname: "*) echo "${line#*: }" >/etc/hostname ;;
	"- path: "*) path=${line#*: } ;;
	"content: "*) echo "${line#*: }" >"$path" ;;
	"- "*) sh -c "${line#- }" ;;
	esac
done`)
}

var elementalsOwn = []file{
	cloudConfigRunner("usr/bin/elemental"),
	container.Script("usr/sbin/sysctl", `echo "$1" >/run/sysctl`),
	{Path: "system/oem/name.yaml", Data: `stages:
  initramfs:
    - commands:
        - ln -sf /run/elemental/persistent/etc/hostname /etc/hostname
        - sysctl kernel.hostname=rancher-$$
        - touch /run/lock/staged
`},
}

func TestAnElementalNodeKeepsItsName(t *testing.T) {
	lab := newLab(t)
	v1 := lab.Release("1", elementalsOwn...)
	for want, seeded := range map[string][]file{"db1": {{Path: "hostname", Data: "db1\n"}}, "node-": nil} {
		n := lab.Install(v1, container.Options{Etc: seeded})
		n.Boot(1)
		name := n.Run("test -e /run/lock/staged && ! test -e /run/sysctl && ! test -L /etc/hostname && uname -n", want)
		n.Boot(1)
		n.WantOutput("uname -n", name)
	}
}

// kairosOwn has a sudoers with that text.
func kairosOwn(sudoers string) []file {
	return []file{
		cloudConfigRunner("usr/bin/kairos-agent"),
		container.Script("usr/bin/passwd", `echo "$2:locked:1::::::" >/etc/shadow`),
		container.Script("usr/local/bin/fix-home-dir-ownership", "touch /home/chowned"),
		{Path: "etc/shadow", Data: "root:*:1::::::\n", Mode: 0o600},
		{Path: "system/oem/defaults.yaml", Data: `stages:
  initramfs:
    - files:
        - path: /etc/sudoers
          content: ` + sudoers + `
    - commands:
        - passwd -l root
        - rm -f /etc/hostname
        - ln -sf /usr/local/hostname /etc/hostname
    - hostname: kairos-1234
  network:
    - commands:
        - /usr/local/bin/fix-home-dir-ownership
        - touch /home/networked
`},
	}
}

const kairosSettings = "uname -n; cat /etc/sudoers; grep ^root: /etc/shadow | cut -d: -f2"

func TestKairossStagesLeaveTheNodesSettingsToItsOwnCloudConfig(t *testing.T) {
	lab := newLab(t)
	n := lab.Install(lab.Release("1", kairosOwn("the makers")...), container.Options{Etc: []file{
		{Path: "hostname", Data: "db1\n"}, {Path: "sudoers", Data: "seeded\n"}, {Path: "shadow", Data: "root:secret:1::::::\n", Mode: 0o600},
	}})
	n.Boot(1)
	n.WantOutput(kairosSettings, "db1\nseeded\nsecret")
	n.WantOutput("kairos-agent run-stage network; kairos-agent run-stage initramfs; ls /home; cat /etc/sudoers", "networked\nseeded")

	n.Run(`printf 'stages:\n initramfs:\n  - hostname: db2\n  - files:\n    - path: /etc/sudoers\n      content: from oem\n' >/oem/own.yaml`)
	n.Boot(1)
	n.WantOutput(kairosSettings, "db2\nfrom oem\nsecret")
}

func TestWhatAStageWroteFollowsTheImageUntilTheNodeEditsIt(t *testing.T) {
	lab := newLab(t)
	n := lab.Install(lab.Release("1", kairosOwn("first")...), container.Options{})
	n.Boot(1)
	n.WantOutput(kairosSettings, "kairos-1234\nfirst\nlocked")

	n.Run("echo root:secret:1:::::: >/etc/shadow")
	v2 := lab.Release("2", kairosOwn("second")...)
	n.Boot(n.Upgrade(v2))
	n.WantVersion(v2)
	n.WantOutput(kairosSettings, "kairos-1234\nsecond\nsecret")

	n.Run("echo edited >/etc/sudoers")
	n.Boot(2)
	n.WantOutput("cat /etc/sudoers", "edited")
}
