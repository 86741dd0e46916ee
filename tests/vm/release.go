package vm

import (
	"embed"
	"fmt"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

// File is an entry of a release's top layer, or of a node's seeded /etc.
type File = testimage.File

// Release is an image in the lab's registry.
type Release struct {
	Version string
	Name    string // for host and guests alike
	Digest  string
}

// Release publishes the lab's root under the tag version, with one small layer on
// top: the version, what the harness needs in a guest, and the files.
func (l *Lab) Release(version string, files ...File) Release {
	l.tb.Helper()
	return l.ReleaseAs(version, version, files...)
}

// ReleaseAs is Release under another tag, which it moves if it exists.
func (l *Lab) ReleaseAs(tag, version string, files ...File) Release {
	l.tb.Helper()
	osRelease := l.RootFile("usr/lib/os-release")
	osRelease.Data += fmt.Sprintf("IMAGE_VERSION=%q\n", version)
	top, err := testimage.Image{}.With(slices.Concat(guestFiles(), []File{osRelease}, files)...).Build(l.tb).Layers()
	testenv.Check(l.tb, err)
	base, err := l.root.Layer(l.tb.Context())
	testenv.Check(l.tb, err)
	img, err := mutate.AppendLayers(testimage.Image{Arch: l.root.Arch()}.Build(l.tb), base, top[0])
	testenv.Check(l.tb, err)
	l.Registry.PushImage(l.tb, "os/node:"+tag, img)
	digest, err := img.Digest()
	testenv.Check(l.tb, err)
	return Release{version, RegistryName + "/os/node:" + tag, digest.String()}
}

// Publish pushes any other image, and returns its name for host and guests.
func (l *Lab) Publish(repoTag string, img testimage.Image) string {
	l.tb.Helper()
	l.Registry.Push(l.tb, repoTag, img)
	return RegistryName + "/" + repoTag
}

// RootFile returns the root's file that matches a pattern, for a story to change.
func (l *Lab) RootFile(pattern string) File {
	l.tb.Helper()
	path, data, err := l.root.ReadFile(l.tb.Context(), pattern)
	testenv.Check(l.tb, err)
	return File{Path: path, Data: string(data)}
}

// Script is an executable shell script.
func Script(path, body string) File {
	return File{Path: path, Data: "#!/bin/sh\n" + body + "\n", Mode: 0o755}
}

// Unit is an image's systemd unit, which a target wants.
func Unit(name, target, text string) []File {
	return []File{{Path: unitDir + name, Data: text}, Enable(name, target)}
}

// Enable makes a target want one of the image's units.
func Enable(name, target string) File {
	return File{Path: unitDir + target + ".wants/" + name, Link: "../" + name}
}

// Mask turns one of the image's units off.
func Mask(name string) File { return File{Path: unitDir + name, Link: "/dev/null"} }

const unitDir = "usr/lib/systemd/system/"

//go:embed guest
var guest embed.FS

// idle lists units that no story needs and that cost seconds under emulation.
var idle = []string{
	"apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "e2scrub_all.timer", "fstrim.timer",
	"e2scrub_reap.service", "getty.target", "getty-static.service", "systemd-networkd-wait-online.service",
	"dev-hugepages.mount", "dev-mqueue.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount",
	"sys-kernel-config.mount", "sys-fs-fuse-connections.mount", "modprobe@.service", "systemd-pstore.service",
	"systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount", "systemd-update-utmp-runlevel.service",
	"systemd-update-utmp.service", "systemd-journal-catalog-update.service", "kmod-static-nodes.service",
	"systemd-modules-load.service", "systemd-tmpfiles-setup-dev.service",
}

func guestFiles() []File {
	read := func(name string) string {
		data, _ := guest.ReadFile("guest/" + name)
		return string(data)
	}
	files := append(Unit("test-shell.service", "basic.target", read("test-shell.service")),
		File{Path: "usr/lib/test-shell", Data: read("test-shell"), Mode: 0o755},
		File{Path: "usr/lib/systemd/network/50-lan.network", Data: read("lan.network")},
		Enable("systemd-networkd.service", "multi-user.target"),
		File{Path: unitDir + "systemd-udev-trigger.service.d/test.conf", Data: read("coldplug.conf")},
	)
	for _, unit := range idle {
		files = append(files, Mask(unit))
	}
	for _, daemon := range []string{"journald", "logind", "networkd", "udevd"} {
		files = append(files, File{Path: unitDir + "systemd-" + daemon + ".service.d/test.conf", Data: read("no-sandbox.conf")})
	}
	for _, generator := range []string{"cryptsetup", "getty", "hibernate-resume", "integritysetup", "rc-local", "run", "system-update", "sysv", "veritysetup"} {
		files = append(files, File{Path: "usr/lib/systemd/system-generators/systemd-" + generator + "-generator", Link: "/dev/null"})
	}
	return files
}
