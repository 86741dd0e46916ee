package tardiff

import (
	"path"
	"regexp"
	"strings"
)

// release matches what changes in a name from one release to the next: a hash, or a version.
var release = regexp.MustCompile(`[0-9a-f]{12,}|[0-9a-z]{32}|[0-9]+([-._+~]+[a-z]{0,3}[0-9]+)*`)

// shape is a name with its versions taken out.
func shape(name string) string { return release.ReplaceAllString(name, "#") }

// maxCandidates bounds the files of one key that are compared.
const maxCandidates = 256

// keys lists what an older version of a file may have in common with it, the most reliable first.
func keys(name string) []string {
	dir, base := path.Split(name)
	return []string{"path " + name, "dir " + shape(dir) + base, "shape " + shape(name), "name " + base, "name's shape " + shape(base)}
}

// pairing finds the older version of a file.
type pairing map[string][]*oldFile

func (p pairing) add(f *oldFile) {
	for _, key := range keys(f.path) {
		if len(p[key]) < maxCandidates {
			p[key] = append(p[key], f)
		}
	}
}

// find returns the old file that is most like a new one, given all the new file's names, or nil.
func (p pairing) find(names []string, size int64) (best *oldFile) {
	bestRank, bestLikeness := 0, 0.0
	for _, name := range names {
		for rank, key := range keys(name) {
			for _, f := range p[key] {
				l := likeness(f, name, size)
				if best == nil || rank < bestRank || rank == bestRank && l > bestLikeness {
					best, bestRank, bestLikeness = f, rank, l
				}
			}
			if len(p[key]) > 0 {
				break
			}
		}
	}
	return best
}

// likeness counts the trailing directory names that two paths share, and adds the ratio of their
// sizes, which is at most 1.
func likeness(f *oldFile, name string, size int64) float64 {
	shared := 0
	for a, b := path.Dir(f.path), path.Dir(name); a != "." && b != "." && path.Base(a) == path.Base(b); a, b = path.Dir(a), path.Dir(b) {
		shared++
	}
	return float64(shared) + float64(min(f.size, size))/float64(max(f.size, size))
}

// isObject reports whether name is in an ostree repository. A bootc node has such a file only
// under its other names.
func isObject(name string) bool { return strings.HasPrefix(name, "sysroot/ostree/") }
