package merge

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Asides is the one place for files of the node's that have had to make way. Each command
// that displaces some makes a batch: a directory that holds them under their own paths.
type Asides struct {
	// Dir holds the batches. Draft is a free name beside it, for a batch that is being made.
	Dir, Draft string
	// Counter is a file that keeps a batch's name from being given out again.
	Counter string
	// Shared and Etc say where the node's files are. All of these are on one filesystem.
	Shared string
	Etc    func(deployment int) string
}

const manifestName = "manifest.json"

// BatchFiles is the directory, in a batch, that holds the files.
const BatchFiles = "files"

// batch is what one command displaced, as its manifest has it.
type batch struct {
	Format int            `json:"format"`
	Cause  api.AsideCause `json:"cause"`
	Time   time.Time      `json:"time"`
	// Deployment is the one whose /etc the moves under way are in.
	Deployment int            `json:"deployment"`
	Items      []*item        `json:"items"`
	Rest       record.Unknown `json:",embed"`

	store Asides
	dir   string
}

// item is one path, with all below it. Its slot is that path in the batch's files.
type item struct {
	Path rawText `json:"path"`
	// Rights is set if the file stayed and only its rights were replaced. These are the ones that are not in force.
	Rights *rights `json:"rights,omitempty"`
	// Image is the fingerprint of what took the place of the node's version.
	Image string `json:"image,omitempty"`
	// Undone is set once the node's version is back. The slot then has what had been written in its place.
	Undone bool `json:"undone,omitzero"`
	// Move is set while the slot and the node's path are changing places.
	Move *move `json:"move,omitempty"`
}

// move says how things stood before it, so that the disk shows whether it has happened.
type move struct {
	// Inode is that of the slot, or zero if it was empty.
	Inode  uint64  `json:"inode"`
	Rights *rights `json:"rights,omitempty"`
}

func (b *batch) name() string         { return filepath.Base(b.dir) }
func (b *batch) slot(it *item) string { return filepath.Join(b.dir, BatchFiles, string(it.Path)) }

func (b *batch) save() error { return record.Save(filepath.Join(b.dir, manifestName), b) }

func (b *batch) unfinished() bool {
	return slices.ContainsFunc(b.Items, func(it *item) bool { return it.Move != nil })
}

// draft makes a batch whose slots hold one side of each step. It does not count until it is published.
func (a Asides) draft(cause api.AsideCause, deployment int, steps []step, side func(step) *entry) (*batch, error) {
	b := &batch{Format: record.Format, Cause: cause, Time: time.Now().UTC(), Deployment: deployment, store: a, dir: a.Draft}
	if err := RemoveAll(b.dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return nil, err
	}
	for _, s := range steps {
		it := &item{Path: rawText(s.name), Image: fingerprint(s.new)}
		if b.Items = append(b.Items, it); s.keepsFile() {
			it.Rights, it.Image = rightsOf(side(s)), fingerprintOfRights(rightsOf(s.new))
			continue
		}
		if err := makeDirs(filepath.Dir(b.slot(it))); err != nil {
			return nil, err
		}
		if e := side(s); e != nil {
			if err := e.create(b.slot(it)); err != nil {
				return nil, err
			}
		}
	}
	return b, nil
}

// publish gives a draft its name, once all of it is on the disk.
func (b *batch) publish() error {
	if err := errors.Join(b.save(), os.MkdirAll(b.store.Dir, 0o700), record.SyncFS(b.dir)); err != nil {
		return err
	}
	name, err := b.store.FreeName(b.Cause)
	if err != nil {
		return err
	}
	dir := filepath.Join(b.store.Dir, name)
	if err := os.Rename(b.dir, dir); err != nil {
		return err
	}
	b.dir = dir
	return record.SyncFS(dir)
}

// FreeName gives a name such as restore-3, whose number is higher than any other's has been.
// So a command from the shell's history cannot drop other files than it did.
func (a Asides) FreeName(cause api.AsideCause) (string, error) {
	entries, dirErr := os.ReadDir(a.Dir)
	counted, counterErr := os.ReadFile(a.Counter)
	if err := errors.Join(unlessMissing(dirErr), unlessMissing(counterErr)); err != nil {
		return "", err
	}
	last := numberOf(string(counted))
	for _, e := range entries {
		last = max(last, numberOf(e.Name()))
	}
	name := fmt.Sprintf("%s-%d", cause, last+1)
	return name, record.WriteFile(a.Counter, []byte(name), 0o600)
}

func numberOf(name string) int {
	_, digits, _ := strings.Cut(name, "-")
	number, _ := strconv.Atoi(digits)
	return number
}

// displace takes the steps, all or none, and sets aside what was there. It returns the batch's name.
func (a Asides) displace(cause api.AsideCause, deployment int, steps []step) (name string, err error) {
	if len(steps) == 0 {
		return "", nil
	}
	defer func() { err = errors.Join(err, RemoveAll(a.Draft)) }()
	b, err := a.draft(cause, deployment, steps, func(s step) *entry { return s.new })
	if err != nil {
		return "", err
	}
	if err := b.exchange(b.Items, b.publish); err != nil {
		return "", err
	}
	return b.name(), nil
}

// keepCopies sets aside what the steps would displace, for a merge that makes a new tree and leaves the old.
func (a Asides) keepCopies(steps []step) (err error) {
	if len(steps) == 0 {
		return nil
	}
	defer func() { err = errors.Join(err, RemoveAll(a.Draft)) }()
	b, err := a.draft(api.AsideMerge, 0, steps, func(s step) *entry { return s.old })
	if err != nil {
		return err
	}
	return b.publish()
}

// batches lists them, the newest first. Other things that are set aside have no manifest.
func (a Asides) batches() (list []*batch, err error) {
	entries, err := os.ReadDir(a.Dir)
	if err != nil {
		return nil, unlessMissing(err)
	}
	for _, e := range entries {
		dir := filepath.Join(a.Dir, e.Name())
		b, err := record.Load[batch](filepath.Join(dir, manifestName))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrDamaged) || errors.Is(err, record.ErrNewer) {
			continue
		} else if err != nil {
			return nil, err
		}
		b.store, b.dir = a, dir
		list = append(list, &b)
	}
	slices.SortFunc(list, func(x, y *batch) int { return cmp.Compare(numberOf(y.name()), numberOf(x.name())) })
	return list, nil
}

// Batch describes files that were set aside together.
type Batch struct {
	Cause api.AsideCause
	Time  time.Time
	Paths []string
}

// Batches describes them by their names.
func (a Asides) Batches() (map[string]Batch, error) {
	list, err := a.batches()
	described := map[string]Batch{}
	for _, b := range list {
		described[b.name()] = Batch{b.Cause, b.Time, pathsOf(b.Items)}
	}
	return described, err
}

func pathsOf(items []*item) (paths []string) {
	for _, it := range items {
		paths = append(paths, string(it.Path))
	}
	return paths
}

// Recover takes back the moves of a command that was killed, so that it has changed all or nothing.
func (a Asides) Recover() error {
	list, err := a.batches()
	for _, b := range list {
		if b.unfinished() {
			err = errors.Join(err, b.takeBack())
		}
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
