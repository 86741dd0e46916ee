package merge

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// SaveAccounts returns an archive of the account files and their origins, so that they can be
// merged with any image later. If that needs more than limit bytes, the error is ErrTooBig.
//
// The archive holds secrets.
func (e Etc) SaveAccounts(limit int64) ([]byte, error) {
	origins, err := e.loadOrigins()
	if err != nil {
		return nil, err
	}
	node, err := loadAccounts(e.Dir)
	if err != nil {
		return nil, err
	}
	root := newPrivateDir()
	for side, etc := range map[string]*entry{"origin": origins, "node": node} {
		root.children[side] = newPrivateDir()
		for name := range accountFiles {
			if file := etc.child(name); file.isFile() {
				root.children[side].children[name] = &entry{mode: unix.S_IFREG | 0o600, size: file.size, source: file.source, data: file.data}
			}
		}
	}
	return encode(root, diff("", nil, root), limit)
}

// MergeSaved merges the accounts that SaveAccounts has saved with those in an
// image's /etc, and makes the result the editor's content.
func (a *AccountEditor) MergeSaved(saved []byte, image string) error {
	root, err := decode(saved)
	if err != nil {
		return fmt.Errorf("the saved accounts are unreadable: %w", err)
	}
	next, err := loadAccounts(image)
	if err != nil {
		return err
	}
	var m merger
	if m.accounts, err = newAccountMerge(sides{name: "/etc", origin: root.child("origin"), node: root.child("node"), next: next}); err != nil {
		return err
	}
	for name := range m.accounts.files {
		a.lines[name], _ = m.mergeAccountLines(name)
	}
	return nil
}

// loadAccounts loads the account files of an /etc, and nothing else.
func loadAccounts(etc string) (*entry, error) {
	guide := newPrivateDir()
	for name := range accountFiles {
		guide.children[name] = &entry{}
	}
	return loadGuided(etc+"/.", guide)
}

func newPrivateDir() *entry {
	return &entry{mode: unix.S_IFDIR | 0o700, children: map[string]*entry{}}
}
