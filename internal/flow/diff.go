package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/judge/diff"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// IsImage tells an image's name from a deployment's number, and from nothing.
func IsImage(side string) bool { return strings.Trim(side, "0123456789") != "" }

// Diff compares two systems, each an image or a deployment's number. By default from is the
// current one, and to the upcoming one. A from that is yet to come is taken for to, if that is missing.
func (n *Node) Diff(ctx context.Context, from, to string, withFiles bool) (api.Diff, error) {
	return with(ctx, n, machine.Read, func(s *session) (api.Diff, error) {
		current, upcoming := strconv.Itoa(s.Current().Info.ID), strconv.Itoa(s.Upcoming().Info.ID)
		if to == "" && (IsImage(from) || from == upcoming) {
			from, to = "", from
		}
		if from == "" {
			from = current
		}
		if to == "" {
			to = upcoming
		}
		// A wrong number must show before an image is downloaded.
		for _, side := range []string{from, to} {
			if _, err := numbered(s, side); !IsImage(side) && err != nil {
				return api.Diff{}, err
			}
		}
		return compare(from, to, withFiles, func(side string) (diff.System, error) {
			if d, err := numbered(s, side); err == nil {
				return readDeployment(s, d)
			}
			c, err := resolve(ctx, s, Request{Image: side, onlyLooks: true})
			if err != nil {
				return diff.System{}, err
			}
			return readImage(ctx, c, localTrees(s, c.info.Parent, nil))
		})
	})
}

// DiffImages is Diff for two images, on any host.
func (n *Node) DiffImages(ctx context.Context, from, to string, withFiles bool) (api.Diff, error) {
	settings, err := n.Config("")
	if err != nil {
		return api.Diff{}, err
	}
	return compare(from, to, withFiles, func(name string) (diff.System, error) {
		c, err := openImage(ctx, n, Request{Image: name, onlyLooks: true}, settings, "", machine.Hardware{Arch: runtime.GOARCH}, "")
		if err != nil {
			return diff.System{}, err
		}
		return readImage(ctx, c, nil)
	})
}

func compare(from, to string, withFiles bool, read func(string) (diff.System, error)) (api.Diff, error) {
	before, err := read(from)
	if err != nil {
		return api.Diff{}, err
	}
	after, err := read(to)
	if err != nil {
		return api.Diff{}, err
	}
	return diff.Compare(before, after, withFiles)
}

func numbered(s *session, number string) (*state.Deployment, error) {
	id, err := strconv.Atoi(number)
	if err != nil || IsImage(number) {
		return nil, fault.Usage.Errorf(reason.NoSuchDeployment, "there is no deployment %s: osupgrade status lists them", number)
	}
	return s.GetDeployment(id)
}

// readDeployment lists the files as the image has them, without ours, the node's ids or labels.
func readDeployment(s *session, d *state.Deployment) (diff.System, error) {
	root, err := s.store.Root(d.Place)
	if err != nil {
		return diff.System{}, fmt.Errorf("%s cannot be read: %w; see osupgrade doctor", d, err)
	}
	return readTree(d.Info, root, func() ([]byte, error) { return deployment.ImageConfig(root) })
}

// readTree asks for the image's config only if files are compared.
func readTree(info deployment.Info, root string, config func() ([]byte, error)) (diff.System, error) {
	files := func() (entries []fileindex.Entry, err error) {
		var layers []digest.Digest
		raw, err := config()
		if err == nil {
			layers, err = deployment.LayersIn(raw)
		}
		if err == nil {
			entries, err = unpack.ImageEntries(filepath.Join(root, deployment.Index), layers, deployment.Skip)
		}
		if err != nil {
			return nil, fault.Failed.Errorf(reason.Damaged, "the index of %s cannot be read: %w; name its image in place of its number", &state.Deployment{Info: info}, err)
		}
		return entries, nil
	}
	return diff.Read(systemOf(info), os.DirFS(root), files, scratch.Dir())
}

// readImage closes the image. The spool spares a second download of the layer that has the package database.
func readImage(ctx context.Context, c *candidate, local []image.Local) (read diff.System, err error) {
	defer func() { err = errors.Join(err, c.image.Close()) }()
	o := c.extractOptions(local, "")
	o.TemporarySpool = true
	c.findDeltas(ctx, local)
	err = c.scan(ctx, o, func(system *image.System, tree *unpack.Scanned) (err error) {
		if err := c.takeTree(system, tree); err != nil {
			return err
		}
		entries := tree.Entries()
		read, err = diff.Read(systemOf(c.info), tree, func() ([]fileindex.Entry, error) { return entries, nil }, scratch.Dir())
		return err
	})
	return read, err
}

func systemOf(i deployment.Info) api.System {
	return api.System{Deployment: i.ID, Image: i.Image, Digest: i.Digest, Version: i.Version, Kernel: i.Kernel, KernelArgs: notNil(i.Args())}
}

// summarize starts to find out what the tree at root changes, for status to show. The result waits for that.
func summarize(s *session, c *candidate, root string) (result func() string) {
	parent := s.Find(c.info.Parent)
	parentRoot, info, config := s.rootOf(parent), c.info, c.image.Config()
	if parentRoot == "" {
		return func() string { return "" }
	}
	summary := sync.OnceValue(func() string {
		changes, err := compare(parentRoot, root, false, func(side string) (diff.System, error) {
			if side == root {
				return readTree(info, root, func() ([]byte, error) { return config, nil })
			}
			return readTree(parent.Info, side, func() ([]byte, error) { return deployment.ImageConfig(side) })
		})
		warn("status will not say what "+info.Version+" changes", err)
		return changes.Summary
	})
	go summary()
	return summary
}
