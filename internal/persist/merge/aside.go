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

// Asides is where the node's files go when a merge or a restore replaces them. Each such command
// makes one batch: a directory that holds the files under their original paths.
type Asides struct {
	// Dir holds the batches. Draft is an unused path outside it, where a batch is built.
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
	// Deployment is the one whose /etc the unfinished moves refer to.
	Deployment int            `json:"deployment"`
	Items      []*item        `json:"items"`
	Rest       record.Unknown `json:",embed"`

	store Asides
	dir   string
}

// item is one path, with everything below it. Its place in the batch is called its slot.
type item struct {
	Path rawText `json:"path"`
	// Rights is set if the file stayed in place and only its owner and permissions were
	// replaced. It holds those that the file does not have now.
	Rights *rights `json:"rights,omitempty"`
	// Image is the fingerprint of what took the place of the node's version.
	Image string `json:"image,omitempty"`
	// Undone is set once the node's version is back in place. The slot then holds what was there meanwhile.
	Undone bool `json:"undone,omitzero"`
	// Move is set while the slot and the node's path are changing places.
	Move *move `json:"move,omitempty"`
}

// move records the state before an exchange, so that after a crash the disk shows whether the exchange has happened.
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

// draft builds a batch with one side of each step in its slots. Nothing sees the batch until it is published.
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

// FreeName returns a name such as restore-3, with a number that has never been used. So a command
// repeated from the shell's history cannot drop different files than it did before.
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

// displace carries out all of the steps or none, and sets aside what they replace. It returns the batch's name.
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

// keepCopies sets aside copies of what the steps would replace. It is for a merge
// that makes a new tree, and leaves the old one as it is.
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

// batches lists the batches, the newest first. It skips other things that are set aside, which have no manifest.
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

// Batches returns each batch by its name.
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

// Recover undoes the moves of a command that was killed halfway, so that each command changes everything or nothing.
func (a Asides) Recover() error {
	list, err := a.batches()
	for _, b := range list {
		if b.unfinished() {
			err = errors.Join(err, b.rollBack())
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
