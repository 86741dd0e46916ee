package merge

import "errors"

// SameFile reports whether two paths have the same type, content, owner and permissions. It follows no link.
func SameFile(a, b string) (bool, error) {
	x, errX := loadOne(a)
	y, errY := loadOne(b)
	if err := errors.Join(errX, errY); err != nil || x.size != y.size {
		return false, err
	}
	err := errors.Join(x.hash(), y.hash())
	return err == nil && same(x, y), err
}
