// Package container is the harness for stories that need no kernel, GRUB or systemd of their
// own. It installs a real disk, and boots it in namespaces: the real init mounts the real
// partitions, and the real command runs on the booted node. A boot takes a fraction of a second.
//
// Stand-ins play GRUB, the initramfs and systemd. The node sees nothing of this host but the
// loop devices of its own disks and the lab's images: it has its own /dev, /sys, /proc/sys and
// network, and lacks the right to reboot.
//
// A power cut here kills every process, but the kernel still writes what they had written.
// The power-cut suites in tests/vm test lost writes.
package container

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

// File is an entry of a release's top layer, or of a node's seeded /etc.
type File = testimage.File

// Script is an executable shell script.
func Script(path, body string) File {
	return File{Path: path, Data: "#!/bin/sh\n" + body + "\n", Mode: 0o755}
}

// Lab is the releases and the disks of one story.
type Lab struct {
	tb testing.TB
	// dir is in memory, where a flush costs nothing.
	dir    string
	base   v1.Layer
	images layout.Path
}

// NewLab builds its releases on a few of this host's programs.
func NewLab(tb testing.TB) *Lab {
	tb.Helper()
	return NewLabOn(tb, smallRoot(tb))
}

// NewLabOn builds them on a root of the caller's.
func NewLabOn(tb testing.TB, base v1.Layer) *Lab {
	tb.Helper()
	testenv.NeedRoot(tb)
	testenv.Need(tb, "setpriv")
	dir, err := os.MkdirTemp("/dev/shm", "osupgrade-test-")
	testenv.Check(tb, err)
	tb.Cleanup(func() { testenv.Check(tb, os.RemoveAll(dir)) })
	images, err := layout.Write(filepath.Join(dir, "images"), empty.Index)
	testenv.Check(tb, err)
	return &Lab{tb: tb, dir: dir, base: base, images: images}
}

// Release is an image of the lab's.
type Release struct {
	Version string
	Name    string // for host and nodes alike
	Digest  string
}

// Release publishes the lab's root, with the version and the files on top.
func (l *Lab) Release(version string, files ...File) Release {
	l.tb.Helper()
	return l.ReleaseAs(version, version, files...)
}

// ReleaseAs is Release under another tag, which it moves if it exists.
func (l *Lab) ReleaseAs(tag, version string, files ...File) Release {
	l.tb.Helper()
	top, err := testimage.Image{}.With(append([]File{testimage.OSRelease(version)}, files...)...).Build(l.tb).Layers()
	testenv.Check(l.tb, err)
	image, err := mutate.AppendLayers(testimage.Image{}.Build(l.tb), l.base, top[0])
	testenv.Check(l.tb, err)
	name := layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})
	testenv.Check(l.tb, l.images.ReplaceImage(image, match.Name(tag), name))
	testenv.Run(l.tb, "chmod", "-R", "a+rX", string(l.images))
	digest, err := image.Digest()
	testenv.Check(l.tb, err)
	return Release{Version: version, Name: fmt.Sprintf("oci:%s:%s", l.images, tag), Digest: digest.String()}
}

// Passwd is the /etc/passwd of NewLab's releases.
const Passwd = "root:x:0:0:root:/root:/bin/sh\n"

// programs are what the stories, and osupgrade itself, run on a node.
var programs = strings.Fields(`sh cat chmod cut dd e2fsck fallocate find findmnt grep head id ln ls mkdir mke2fs
	rm setpriv sha256sum sleep stat tee touch uname useradd wc`)

var small struct {
	sync.Mutex
	layer v1.Layer
}

// smallRoot is the test image with programs that run. It is built once.
func smallRoot(tb testing.TB) v1.Layer {
	tb.Helper()
	testenv.Need(tb, programs...)
	small.Lock()
	defer small.Unlock()
	if small.layer != nil {
		return small.layer
	}
	files := slices.Concat(
		testimage.Userland(runtime.GOARCH).Without("usr/bin/sh", "usr/sbin/e2fsck", "usr/sbin/mke2fs"),
		testimage.DebianKernel(runtime.GOARCH, testimage.KernelVersion),
		[]File{{Path: "lib64", Link: "usr/lib64"}, {Path: "mnt", Dir: true}, {Path: "etc/login.defs"}},
		hostPrograms(tb))
	data := files.Tar(tb)
	var err error
	small.layer, err = tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	testenv.Check(tb, err)
	return small.layer
}

var libraryInLdd = regexp.MustCompile(`(/\S+) \(0x`)

// hostPrograms copies the programs and their libraries.
func hostPrograms(tb testing.TB) (files []File) {
	add := func(to, from string) {
		if !slices.ContainsFunc(files, func(f File) bool { return f.Path == to }) {
			data, err := os.ReadFile(from)
			testenv.Check(tb, err)
			files = append(files, File{Path: to, Data: string(data), Mode: 0o755})
		}
	}
	var paths []string
	for _, name := range programs {
		path, err := exec.LookPath(name)
		testenv.Check(tb, err)
		paths = append(paths, path)
		if filepath.Base(filepath.Dir(path)) == "sbin" {
			add("usr/sbin/"+name, path)
		} else {
			add("usr/bin/"+name, path)
		}
	}
	for _, library := range libraryInLdd.FindAllStringSubmatch(testenv.Run(tb, "ldd", paths...), -1) {
		add("usr"+strings.TrimPrefix(library[1], "/usr"), library[1])
	}
	return files
}
