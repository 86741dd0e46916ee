package etcmerge

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// IDChange is an account whose id in a new image would give the node's files another
// owner.
type IDChange struct {
	Kind     string // "user" or "group"
	Name     string
	Old, New uint32 // the id on the node and in the image; equal when Holder is set
	Holder   string // another account that has the id on the node
}

func (c IDChange) String() string {
	name := text.Line(c.Name)
	if c.Holder != "" {
		return fmt.Sprintf("%s %s has id %d in the image, which is %s's on this node", c.Kind, name, c.New, text.Line(c.Holder))
	}
	return fmt.Sprintf("%s %s has id %d on this node and %d in the image", c.Kind, name, c.Old, c.New)
}

// IDChanges takes the same trees as Merge, the last as an fs.ReadLinkFS. A
// difference that the node already lives with, since base has it too, is no change.
func IDChanges(base, node string, next fs.FS) ([]IDChange, error) {
	var changes []IDChange
	for _, db := range []struct{ file, kind string }{{"passwd", "user"}, {"group", "group"}} {
		b, baseErr := readIDs(os.DirFS(base), db.file)
		n, nodeErr := readIDs(os.DirFS(node), db.file)
		x, nextErr := readIDs(next, db.file)
		if err := errors.Join(baseErr, nodeErr, nextErr); err != nil {
			return nil, err
		}
		changes = append(changes, compareIDs(db.kind, b, n, x)...)
	}
	return changes, nil
}

func compareIDs(kind string, base, node, next ids) []IDChange {
	var changes []IDChange
	for _, name := range next.names {
		id := next.byName[name]
		old, known := node.byName[name]
		holder, taken := node.byID[id]
		switch {
		case base.has(name, id), node.has(name, id):
		case known:
			changes = append(changes, IDChange{Kind: kind, Name: name, Old: old, New: id})
		case taken && !next.has(holder, id): // else the image means it as an alias
			changes = append(changes, IDChange{Kind: kind, Name: name, Old: id, New: id, Holder: holder})
		}
	}
	return changes
}

type ids struct {
	names  []string
	byName map[string]uint32
	byID   map[uint32]string
}

func (s ids) has(name string, id uint32) bool {
	got, ok := s.byName[name]
	return ok && got == id
}

func readIDs(etc fs.FS, file string) (ids, error) {
	s := ids{byName: map[string]uint32{}, byID: map[uint32]string{}}
	info, err := fs.Lstat(etc, file)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return s, nil
	} else if err != nil {
		return s, err
	}
	data, err := fs.ReadFile(etc, file)
	a := parseAccounts(data)
	for _, key := range a.order {
		fields := strings.Split(a.lines[key], ":")
		if key.nth > 0 || len(fields) < 3 || strings.HasPrefix(key.name, "#") {
			continue
		}
		id, err := strconv.ParseUint(fields[2], 10, 32)
		if err != nil {
			continue
		}
		s.names, s.byName[key.name] = append(s.names, key.name), uint32(id)
		if _, ok := s.byID[uint32(id)]; !ok {
			s.byID[uint32(id)] = key.name
		}
	}
	return s, err
}
