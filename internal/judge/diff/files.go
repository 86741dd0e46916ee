package diff

import (
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// compareFiles ignores times, which every build changes.
func compareFiles(listFrom, listTo func() ([]fileindex.Entry, error)) ([]api.FileChange, error) {
	from, err := listFrom()
	if err != nil {
		return nil, err
	}
	to, err := listTo()
	if err != nil {
		return nil, err
	}
	before := make(map[string]*fileindex.Entry, len(from))
	for i := range from {
		before[from[i].Path] = &from[i]
	}
	changes := []api.FileChange{}
	for _, now := range to {
		if was := before[now.Path]; was == nil {
			changes = append(changes, api.FileChange{Path: "/" + now.Path, Kind: api.Added})
		} else if detail := whatDiffers(*was, now); detail != "" {
			changes = append(changes, api.FileChange{Path: "/" + now.Path, Kind: api.Changed, Detail: detail})
		}
		delete(before, now.Path)
	}
	for path := range before {
		changes = append(changes, api.FileChange{Path: "/" + path, Kind: api.Removed})
	}
	changes = slices.DeleteFunc(changes, func(c api.FileChange) bool { return c.Path == "/." })
	slices.SortFunc(changes, func(a, b api.FileChange) int { return strings.Compare(a.Path, b.Path) })
	return changes, nil
}

func whatDiffers(a, b fileindex.Entry) string {
	if a.Type != b.Type {
		return "type"
	}
	var parts []string
	for _, part := range []struct {
		name    string
		differs bool
	}{
		{"content", a.Size != b.Size || a.Size > 0 && a.Sum != b.Sum},
		{"target", a.Link != b.Link},
		{"mode", a.Mode != b.Mode && a.Type != fileindex.Symlink},
		{"owner", a.UID != b.UID || a.GID != b.GID},
		{"attributes", !slices.Equal(a.Xattrs, b.Xattrs)},
	} {
		if part.differs {
			parts = append(parts, part.name)
		}
	}
	return strings.Join(parts, ", ")
}
