package persist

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
	"github.com/osupgrade/osupgrade/internal/selinux"
)

// The directory labels has each policy whose labels the node's files may carry: one,
// but for a relabelling that was cut short.
const (
	labelsName = "labels"
	// completeName has the deployment whose boot last left no file without a label.
	completeName = "complete"
	// unsettledName is there until the files have been labelled for the first time.
	unsettledName = "unsettled"
)

func (d Dir) labelsFile(name string) string { return filepath.Join(string(d), labelsName, name) }

// SuspendLabels comes before a boot makes files with no policy loaded. It returns the
// deployment whose boot last left every file labelled, or 0.
func (d Dir) SuspendLabels() (int, error) {
	content, err := os.ReadFile(d.labelsFile(completeName))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	last, _ := strconv.Atoi(string(content))
	if err := os.Remove(d.labelsFile(completeName)); err != nil {
		return 0, err
	}
	return last, record.Sync(d.labelsFile(""))
}

// Labelling is the work of one boot on the node's own files.
type Labelling struct {
	Info deployment.Info
	// Node is the policy in the node's /etc, and Image the one that labelled the image's files.
	Node, Image selinux.Source
	// Last is what SuspendLabels returned.
	Last int
	// Shared lists the shared directories. Made has the files that this boot has made in
	// them, by their paths on the data partition, unless Unwatched says that this is not known.
	Shared    []deployment.Persistent
	Made      []string
	Unwatched bool
}

// Label brings /etc and the shared directories to the node's policy. It reads all of
// them only if files may have been made behind its back.
func (d Dir) Label(ctx context.Context, l Labelling, policy *selinux.Policy) error {
	earlier, stale, err := d.notePolicy(l.Node)
	if err != nil {
		return err
	}
	etc := selinux.Place{Path: d.Etc(l.Info.ID), At: "/etc"}
	places := []selinux.Place{etc}
	for _, p := range l.Shared {
		places = append(places, selinux.Place{Path: d.State(p.Name), At: p.At})
	}
	var errs []error
	each := func(list []selinux.Place, label func(selinux.Place) error) {
		for _, place := range list {
			errs = append(errs, label(place))
		}
	}
	reset := func(place selinux.Place) error { return policy.Reset(ctx, place) }
	fill := func(place selinux.Place) error { return policy.Fill(ctx, place, nil) }
	// A release that knows no labels leaves the mark, and shows as a parent that came after it.
	bypassed := l.Last < l.Info.ID && l.Last != l.Info.Parent
	switch {
	case earlier == nil:
		each(places, reset)
	case l.Last == 0 || bypassed || l.Unwatched:
		each(places, fill)
	default:
		errs = append(errs, fill(etc))
	}
	each(placesOf(l.Made, places[1:]), reset)
	if len(earlier) > 0 {
		errs = append(errs, policy.Follow(ctx, earlier, places...))
	}
	// The merge has copied the image's files with their labels, and the node may have rules of its own.
	if image, err := l.Image.Parse(); err == nil && l.Last != l.Info.ID {
		errs = append(errs, policy.Follow(ctx, []*selinux.Policy{image}, etc))
	}
	own := selinux.Place{Path: string(d), At: "/var/lib/osupgrade"}
	errs = append(errs, policy.Fill(ctx, own, func(at string) bool { return at == own.At || at == own.At+"/"+homes }))
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return d.completeLabels(l.Info.ID, stale)
}

// placesOf leaves out what is in no shared directory.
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

// notePolicy adds the policy to those on record, and gives the others with their files.
// earlier is nil if none of the labels can be relied on.
func (d Dir) notePolicy(current selinux.Source) (earlier []*selinux.Policy, stale []string, err error) {
	content, err := json.Marshal(current)
	if err != nil {
		return nil, nil, err
	}
	own := d.labelsFile(fmt.Sprintf("%x.json", sha256.Sum256(content)))
	files, _ := filepath.Glob(d.labelsFile("*.json"))
	_, unsettledErr := os.Stat(d.labelsFile(unsettledName))
	reliable := len(files) > 0 && unsettledErr != nil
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
	if err := os.MkdirAll(d.labelsFile(""), 0o700); err != nil {
		return nil, nil, err
	}
	if !reliable {
		earlier, stale = nil, append(stale, d.labelsFile(unsettledName))
		err = record.WriteFile(d.labelsFile(unsettledName), nil, 0o600)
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

func (d Dir) completeLabels(id int, stale []string) error {
	if err := d.Sync(); err != nil {
		return err
	}
	for _, file := range stale {
		if err := os.Remove(file); err != nil {
			return err
		}
	}
	return record.WriteFile(d.labelsFile(completeName), []byte(strconv.Itoa(id)), 0o600)
}
