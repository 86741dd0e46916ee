package ids

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// originals keeps the image's versions of the files that Apply rewrites. Without them the next upgrade
// could not rebuild their layer from this deployment, and would download it again.
const originals = deployment.Dir + "/originals"

// Apply changes the ids in an extracted tree, and in its file index, to the node's. It
// skips the files of containers, and paths that were not extracted.
func (m Map) Apply(ctx context.Context, root string) error {
	if m.Empty() {
		return nil
	}
	top, err := beneath.Open(root)
	if err != nil {
		return err
	}
	defer top.Close()
	index := filepath.Join(root, deployment.Index)
	stores := containerStores{top, map[string]bool{}}
	var settings []string
	err = fileindex.Rewrite(index, func(e *fileindex.Entry) error {
		if mayNameNumbers(e.Path) {
			settings = append(settings, e.Path)
		}
		mapped := *e
		if !m.renumber(&mapped) {
			return nil
		}
		if held, err := stores.contains(e.Path); held || err != nil {
			return err
		}
		*e = mapped
		if err := setAttributes(top, *e); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	files, err := m.rewriteFiles(top, root, settings)
	if err != nil {
		return err
	}
	changed := []string{originals}
	for i, f := range files {
		if err := replace(ctx, top, root, f.path, f.text, strconv.Itoa(i)); err != nil {
			return err
		}
		changed = append(changed, f.path)
	}
	return fileindex.Amend(index, root, changed...)
}

// rewriteFiles returns the new text of each account file, and each of settings, that mentions an id that changes.
func (m Map) rewriteFiles(top beneath.Dir, root string, settings []string) ([]accountFile, error) {
	files, err := readFiles(root, "etc", "usr/lib")
	if err != nil {
		return nil, err
	}
	changed, err := m.rewriteSettings(top, settings)
	image := tableOf(files)
	for _, f := range files {
		if text := m.rewrite(f, image); text != f.text {
			changed = append(changed, accountFile{f.path, text})
		}
	}
	return changed, err
}

// renumber maps the ids in an entry's owner and ACLs, and reports whether any has changed.
func (m Map) renumber(e *fileindex.Entry) bool {
	before := *e
	e.UID, e.GID, e.Xattrs = m.users.of(e.UID), m.groups.of(e.GID), slices.Clone(e.Xattrs)
	for i, x := range e.Xattrs {
		if strings.HasPrefix(x.Name, "system.posix_acl_") {
			e.Xattrs[i].Value = m.renumberACL(x.Value)
		}
	}
	return e.UID != before.UID || e.GID != before.GID || !slices.Equal(e.Xattrs, before.Xattrs)
}

// renumberACL maps the ids in an ACL in the kernel's format: a version, and then entries that each
// have a tag, permissions and an id. It sorts the entries again, as setfacl does.
func (m Map) renumberACL(acl string) string {
	const header, entrySize, userTag, groupTag = 4, 8, 0x02, 0x08
	if len(acl)%entrySize != header {
		return acl
	}
	le := binary.LittleEndian
	entries := slices.Collect(slices.Chunk([]byte(acl[header:]), entrySize))
	for _, e := range entries {
		switch id := e[4:]; le.Uint16(e) {
		case userTag:
			le.PutUint32(id, m.users.of(le.Uint32(id)))
		case groupTag:
			le.PutUint32(id, m.groups.of(le.Uint32(id)))
		}
	}
	slices.SortStableFunc(entries, func(a, b []byte) int {
		return cmp.Or(cmp.Compare(le.Uint16(a), le.Uint16(b)), cmp.Compare(le.Uint32(a[4:]), le.Uint32(b[4:])))
	})
	return acl[:header] + string(slices.Concat(entries...))
}

// setAttributes starts with the owner, since a chown clears setuid bits and capabilities.
func setAttributes(top beneath.Dir, e fileindex.Entry) error {
	return top.In(e.Path, func(dir beneath.Dir, name string) error {
		err := unix.Fchownat(int(dir), name, int(e.UID), int(e.GID), unix.AT_SYMLINK_NOFOLLOW)
		if err == nil && e.Type != fileindex.Symlink {
			err = unix.Fchmodat(int(dir), name, uint32(e.Mode), 0)
		}
		for _, x := range e.Xattrs {
			if err == nil {
				err = unix.Lsetxattr(dir.Path(name), x.Name, []byte(x.Value), 0)
			}
		}
		return beneath.Failure("give the node's ids to", e.Path, err)
	})
}

// replace writes a new file, since the old one may have hard links. name must contain no symbolic link.
func replace(ctx context.Context, top beneath.Dir, root, name, text, keepAs string) error {
	old, err := fileindex.DescribePath(ctx, top, name, fileindex.Cache)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(root, originals), 0o700); err != nil {
		return err
	}
	path := filepath.Join(root, name)
	if err := os.Rename(path, filepath.Join(root, originals, keepAs)); err != nil {
		return err
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	return setAttributes(top, old)
}
