package deployment

import (
	"io/fs"
	"os"
	"path"
	"slices"
)

// isHidden reports whether a directory above the file keeps some users out. A hard link in Dir
// would lead them around that. The root does not count, since it is above Dir too.
func isHidden(tree fs.FS, name string) (bool, error) {
	for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
		info, err := fs.Stat(tree, dir)
		if err != nil {
			return false, err
		}
		if info.Mode()&0o011 != 0o011 {
			return true, nil
		}
	}
	return false, nil
}

// Exposed lists the kernel and the initramfs in Dir, if any user can read them there although the
// image hides them. An older release wrote such trees, and they are read-only.
func Exposed(root string) (names []string) {
	tree := os.DirFS(root)
	inBoot, _ := fs.Glob(tree, "boot/*") // the patterns are valid
	inModules, _ := fs.Glob(tree, "usr/lib/modules/*/*")
	for _, name := range []string{Dir + "/vmlinuz", Dir + "/initrd"} {
		loaded, err := fs.Lstat(tree, name)
		// The size finds a copy with its holes filled, too.
		if err == nil && loaded.Mode()&0o044 != 0 && slices.ContainsFunc(slices.Concat(inBoot, inModules), func(source string) bool {
			info, err := fs.Lstat(tree, source)
			if err != nil || !info.Mode().IsRegular() || info.Size() != loaded.Size() {
				return false
			}
			hidden, _ := isHidden(tree, source)
			return hidden
		}) {
			names = append(names, name)
		}
	}
	return names
}
