package judge

import "slices"

// builder is a program that builds an initramfs.
type builder struct {
	name string
	// mark is a file that identifies this builder's initramfs. It has no leading usr/.
	mark string
	// addModules is a Containerfile line that adds modules to the initramfs.
	addModules string
}

const mkinitcpioModules = `RUN echo 'MODULES+=({modules})' >>/etc/mkinitcpio.conf && mkinitcpio -P -- -S autodetect`

// builders is searched in order. dracut comes before systemd, since its initramfs may contain systemd too.
var builders = []builder{
	{
		name: "dracut", mark: "lib/dracut-lib.sh",
		addModules: `RUN dracut --force --no-hostonly --regenerate-all --add-drivers '{modules}'`,
	},
	{
		name: "initramfs-tools", mark: "scripts/functions",
		addModules: `RUN printf '%s\n' {modules} >>/etc/initramfs-tools/modules && update-initramfs -u -k all`,
	},
	{name: "systemd", mark: "lib/systemd/systemd", addModules: mkinitcpioModules},
	{name: "mkinitcpio", mark: "init_functions", addModules: mkinitcpioModules},
	{name: "booster", mark: "etc/booster.init.yaml"},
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
