package merge

import (
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Target is the deployment that a merge is for.
type Target struct {
	ID      int
	Version string
	// Others lists the other deployments that the node keeps.
	Others []int
}

// notes is what a merge records in addition to the origins. Older releases do not read it, and use only the origins.
type notes struct {
	Format int               `json:"format"`
	Claims map[rawText]claim `json:"claims,omitempty"`
	// Builds has the version of the image that each application's directory was last entirely taken from. Follow
	// is that setting's value at the last merge. Only the shared directories have these two.
	Builds map[rawText]string `json:"builds,omitempty"`
	Follow []string           `json:"follow,omitempty"`
	// Carried lists the versions of the node's files that this /etc has passed on or
	// received, each with the last deployment that received it.
	Carried map[string]int `json:"carried,omitempty"`
	Rest    record.Unknown `json:",embed"`
}

// claim records that the node wrote a file which an image now ships too, byte for byte. The file counts as the
// node's until every deployment on the node ships it, so that a fallback does not take it away. From then on it
// follows the image, and the claim only ensures that it is set aside before it is replaced.
type claim struct {
	// Version is the fingerprint of the image's file, and ShippedBy lists the deployments that have it.
	Version   string `json:"version,omitempty"`
	ShippedBy []int  `json:"shippedBy,omitempty"`
	// Seeded marks a file that install --etc made. Its claim never ends.
	Seeded bool `json:"seeded,omitzero"`
}

const notesName = "notes.json"

// loadNotes returns notes whose Format is zero if there are none.
func loadNotes(dir string) (notes, error) {
	n, err := record.Load[notes](filepath.Join(dir, notesName))
	if errors.Is(err, record.ErrDamaged) {
		logrus.Warnf("the record of the files that the node wrote before an image shipped them is lost: %v", err)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return n, err
	}
	return notes{}, nil
}

func (n notes) save(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	n.Format = record.Format
	return record.Save(filepath.Join(dir, notesName), n)
}

// claims holds the claims during one merge.
type claims struct {
	Target
	before map[rawText]claim
	// renewed has the claims on files that this merge's image ships.
	renewed map[rawText]claim
}

// noteShipped records that the image ships what the node wrote. It reports
// whether the file follows the image from now on.
func (c *claims) noteShipped(s sides) bool {
	held, version := c.before[rawText(s.name)], fingerprint(s.next)
	if held.Version != version {
		held.Version, held.ShippedBy = version, nil
	}
	others := slices.DeleteFunc(slices.Clone(c.Others), func(id int) bool { return !slices.Contains(held.ShippedBy, id) })
	held.ShippedBy = append(others, c.ID)
	if c.renewed == nil {
		c.renewed = map[rawText]claim{}
	}
	c.renewed[rawText(s.name)] = held
	return len(others) == len(c.Others) && !held.Seeded
}

// after returns the claims that remain once the node's tree has become result. top is the path of both trees.
func (c *claims) after(top string, node, result *entry) map[rawText]claim {
	all := map[rawText]claim{}
	for name, held := range c.before {
		below := strings.TrimPrefix(string(name), top)
		if mine := node.at(below); held.Seeded || !mine.isDir() && sameContent(mine, result.at(below)) {
			all[name] = claim{Seeded: held.Seeded}
		}
	}
	maps.Copy(all, c.renewed)
	return all
}

// nodeFiles yields what the node wrote at or below a path: files, and directories with children that were not read.
func (c *claims) nodeFiles(name string, origin, node *entry) iter.Seq2[string, *entry] {
	var walk func(name string, origin, node *entry, yield func(string, *entry) bool) bool
	walk = func(name string, origin, node *entry, yield func(string, *entry) bool) bool {
		if node == nil {
			return true
		}
		_, claimed := c.before[rawText(name)]
		if (node.unreadChildren || !node.isDir() && (claimed || !sameContent(origin, node))) && !yield(name, node) {
			return false
		}
		for _, child := range names(node) {
			if !walk(path.Join(name, child), origin.child(child), node.children[child], yield) {
				return false
			}
		}
		return true
	}
	return func(yield func(string, *entry) bool) { walk(name, origin, node, yield) }
}

// wrote reports whether the node wrote anything at or below a path.
func (c *claims) wrote(name string, origin, node *entry) bool {
	for range c.nodeFiles(name, origin, node) {
		return true
	}
	return false
}

// rawText is a path or an xattr. It is escaped in JSON, since it may not be valid UTF-8.
type rawText string

func (t rawText) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(t))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

func (t *rawText) UnmarshalText(text []byte) error {
	plain, err := strconv.Unquote(`"` + string(text) + `"`)
	*t = rawText(plain)
	return err
}
