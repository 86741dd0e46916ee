// Package labels keeps the SELinux labels of /etc and the shared directories in line with the node's policy.
package labels

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/selinux"
)

// Beside these two files, persist.Labels has a copy of each policy whose labels the node's
// files may carry. There is more than one only if a relabelling was interrupted.
const (
	// completeName has the number of the last deployment whose boot left every file labelled.
	completeName = "complete"
	// unreliableName exists until all files have been labelled for the first time.
	unreliableName = "unsettled"
)

// Labeller labels the files on a data partition.
type Labeller struct{ data persist.Dir }

// On returns the labeller for a data partition.
func On(data persist.Dir) Labeller { return Labeller{data} }

func (l Labeller) file(name string) string { return l.data.Path(persist.Labels, name) }

// Suspend must be called before a boot makes files with no policy loaded. It returns
// the last deployment whose boot left every file labelled, or 0.
func (l Labeller) Suspend() (int, error) {
	content, err := os.ReadFile(l.file(completeName))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	last, _ := strconv.Atoi(string(content))
	if err := os.Remove(l.file(completeName)); err != nil {
		return 0, err
	}
	return last, record.Sync(l.file(""))
}

// Boot describes the boot whose files are to be labelled.
type Boot struct {
	Info deployment.Info
	// Node is the policy in the node's /etc, and Image the one that labelled the image's files.
	Node, Image selinux.Source
	// Last is what Suspend returned.
	Last int
	// Shared lists the shared directories. Made lists the files that this boot has made in them,
	// by their paths on the data partition. Unwatched is set if that list may be incomplete.
	Shared    []deployment.Persistent
	Made      []string
	Unwatched bool
}

// Label gives /etc and the shared directories the labels of the node's policy. It walks
// all of the shared directories only if they may hold files that it has not been told of.
func (l Labeller) Label(ctx context.Context, b Boot, policy *selinux.Policy) error {
	earlier, stale, err := l.recordPolicy(b.Node)
	if err != nil {
		return err
	}
	etc := selinux.Place{Path: l.data.Etc(b.Info.ID), At: "/etc"}
	places := []selinux.Place{etc}
	for _, p := range b.Shared {
		places = append(places, selinux.Place{Path: l.data.State(p.Name), At: p.At})
	}
	var errs []error
	each := func(list []selinux.Place, label func(selinux.Place) error) {
		for _, place := range list {
			errs = append(errs, label(place))
		}
	}
	reset := func(place selinux.Place) error { return policy.Reset(ctx, place) }
	fill := func(place selinux.Place) error { return policy.Fill(ctx, place, nil) }
	// A release without SELinux support does not update completeName. If one has run since, it is
	// this deployment's parent, and the file names a different, earlier deployment.
	bypassed := b.Last < b.Info.ID && b.Last != b.Info.Parent
	switch {
	case earlier == nil:
		each(places, reset)
	case b.Last == 0 || bypassed || b.Unwatched:
		each(places, fill)
	default:
		errs = append(errs, fill(etc))
	}
	each(placesOf(b.Made, places[1:]), reset)
	if len(earlier) > 0 {
		errs = append(errs, policy.Follow(ctx, earlier, places...))
	}
	// The merge has copied the image's files with their labels, and the node may have rules of its own.
	if image, err := b.Image.Parse(); err == nil && b.Last != b.Info.ID {
		errs = append(errs, policy.Follow(ctx, []*selinux.Policy{image}, etc))
	}
	own := selinux.Place{Path: string(l.data), At: "/var/lib/osupgrade"}
	errs = append(errs, policy.Fill(ctx, own, func(at string) bool { return at == own.At || at == own.At+"/"+string(persist.Deployments) }))
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return l.markComplete(b.Info.ID, stale)
}

// placesOf finds where each path is mounted. It leaves out paths that are in no shared directory.
func placesOf(paths []string, shared []selinux.Place) (places []selinux.Place) {
	for _, path := range paths {
		for _, dir := range shared {
			if rel, err := filepath.Rel(dir.Path, path); err == nil && filepath.IsLocal(rel) {
				places = append(places, selinux.Place{Path: path, At: filepath.Join(dir.At, rel)})
			} else if rel, err := filepath.Rel(path, dir.Path); err == nil && filepath.IsLocal(rel) {
				places = append(places, dir)
			}
		}
	}
	return places
}

// recordPolicy saves a copy of the current policy. It returns the earlier policies, and the files to
// delete once the labelling is complete. earlier is nil if no existing label can be trusted.
func (l Labeller) recordPolicy(current selinux.Source) (earlier []*selinux.Policy, stale []string, err error) {
	content, err := json.Marshal(current)
	if err != nil {
		return nil, nil, err
	}
	own := l.file(fmt.Sprintf("%x.json", sha256.Sum256(content)))
	files, _ := filepath.Glob(l.file("*.json"))
	_, unreliableErr := os.Stat(l.file(unreliableName))
	reliable := len(files) > 0 && unreliableErr != nil
	earlier = []*selinux.Policy{}
	for _, file := range files {
		if file == own {
			continue
		}
		policy, err := loadPolicy(file)
		if fault.IsIO(err) {
			return nil, nil, err
		}
		if stale, reliable = append(stale, file), reliable && err == nil; reliable {
			earlier = append(earlier, policy)
		}
	}
	if err := os.MkdirAll(l.file(""), 0o700); err != nil {
		return nil, nil, err
	}
	if !reliable {
		earlier, stale = nil, append(stale, l.file(unreliableName))
		err = record.WriteFile(l.file(unreliableName), nil, 0o600)
	}
	if err == nil && !slices.Contains(files, own) {
		err = record.WriteFile(own, content, 0o600)
	}
	return earlier, stale, err
}

func loadPolicy(file string) (*selinux.Policy, error) {
	var source selinux.Source
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(content, &source); err != nil {
		return nil, err
	}
	return source.Parse()
}

func (l Labeller) markComplete(id int, stale []string) error {
	if err := l.data.Sync(); err != nil {
		return err
	}
	for _, file := range stale {
		if err := os.Remove(file); err != nil {
			return err
		}
	}
	return record.WriteFile(l.file(completeName), []byte(strconv.Itoa(id)), 0o600)
}
