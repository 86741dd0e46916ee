package judge

import (
	"path"
	"slices"
	"strings"
)

const trialArg = "osupgrade.trial"

// builder is a program that builds an initramfs.
type builder struct {
	name string
	// mark is a file that its initramfs has, with no leading usr/.
	mark string
	// addModules is a line for a Containerfile.
	addModules string
	// endTrials is such a line too. It is empty if the arguments of a trial already
	// make the initramfs reboot when it finds no root.
	endTrials string
}

const mkinitcpioModules = `RUN echo 'MODULES+=({modules})' >>/etc/mkinitcpio.conf && mkinitcpio -P -- -S autodetect`

// builders is in the order of their marks, since dracut's initramfs may have systemd too.
var builders = []builder{
	{
		name: "dracut", mark: "lib/dracut-lib.sh",
		addModules: `RUN dracut --force --no-hostonly --regenerate-all --add-drivers '{modules}'`,
	},
	{
		name: "initramfs-tools", mark: "scripts/functions",
		addModules: `RUN printf '%s\n' {modules} >>/etc/initramfs-tools/modules && update-initramfs -u -k all`,
	},
	{
		name: "systemd", mark: "lib/systemd/systemd", addModules: mkinitcpioModules,
		endTrials: `RUN cd /usr/lib/systemd/system && printf '[Unit]\nDefaultDependencies=no\nConditionPathExists=/etc/initrd-release\n` +
			`ConditionKernelCommandLine=` + trialArg + `\nSuccessAction=reboot-force\n' >end-trial.service && ` +
			`echo Requires=end-trial.service >>emergency.target && mkinitcpio -P`,
	},
	{
		name: "mkinitcpio", mark: "init_functions", addModules: mkinitcpioModules,
		endTrials: `RUN sed -i '/^launch_interactive_shell()/a grep -qw ` + trialArg + ` /proc/cmdline && reboot -f' /usr/lib/initcpio/init_functions && mkinitcpio -P`,
	},
	{
		name: "booster", mark: "etc/booster.init.yaml",
		endTrials: `RUN rm /boot/booster-*.img && dracut --force --no-hostonly --regenerate-all`,
	},
}

func isBuilderMark(name string) bool {
	return slices.ContainsFunc(builders, func(b builder) bool { return b.mark == name })
}

func (i initramfs) builder() builder {
	for _, b := range builders {
		if slices.Contains(i.marks, b.mark) {
			return b
		}
	}
	return builder{}
}

// mayEndTrials picks the files of an initramfs where a distribution or a user would put that.
func mayEndTrials(name string) bool {
	return slices.Contains([]string{"init", "init_functions", "config"}, name) || path.Dir(name) == "hooks" || strings.Contains(name, "systemd/system/")
}

// checkTrialEnds refuses an initramfs that waits for a person when it finds no root. It
// runs before the guard, so nothing else would end that trial.
func (r *Report) checkTrialEnds(t tree) {
	found := t.initramfs(r.Kernel.Initramfs)
	if b := found.builder(); found.complete && b.endTrials != "" && !found.knowsTrials {
		r.add("endless-trial", "its initramfs, with %s as init, waits for a person if it finds no root, so a failed trial would never end: add to the Containerfile: %s", b.name, b.endTrials)
	}
}
