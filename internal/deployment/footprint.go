package deployment

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// Additions lists what Finish adds to a tree, but for the copy of osupgrade.
func (i Info) Additions(tree fs.FS, parts Parts) (footprint.Files, error) {
	missing, err := i.missingDirs(tree)
	if err != nil {
		return nil, err
	}
	files := footprint.Files{{Path: commandPath[1:], Type: fileindex.Symlink}}
	for _, d := range append(missing, directory{path: "/" + Dir}, directory{path: "/" + Index}, directory{path: "/" + Index + "/layers"}) {
		files = append(files, footprint.File{Path: d.path[1:], Type: fileindex.Dir})
	}
	const small = footprint.BlockSize
	for name, size := range map[string]int{
		manifestFile: len(parts.Manifest), configFile: len(parts.Config), infoFile: small, Dir + "/entry": small, Dir + "/checksums": small,
	} {
		files = append(files, footprint.File{Path: name, Type: fileindex.File, Size: int64(size)})
	}
	initrd, err := i.initrdParts(tree, parts.Initramfs, make([]byte, guardArchiveSize))
	if err != nil {
		return nil, err
	}
	var before int64
	for _, part := range initrd[:len(initrd)-1] {
		before += part.size + paddingAfter(part.size)
	}
	// What GRUB loads is a hard link, unless archives are put before it, its holes are filled, or the image hides it.
	for _, loaded := range []struct {
		name, source string
		before       int64
	}{{"vmlinuz", parts.Kernel, 0}, {"initrd", parts.Initramfs, before}} {
		info, err := fs.Lstat(tree, loaded.source)
		if err != nil {
			return nil, err
		}
		hidden, err := isHidden(tree, loaded.source)
		if err != nil {
			return nil, err
		}
		if entry, ok := info.Sys().(*fileindex.Entry); ok && entry.Sparse || loaded.before > 0 || hidden {
			files = append(files, footprint.File{Path: Dir + "/" + loaded.name, Type: fileindex.File, Size: loaded.before + info.Size()})
		}
	}
	return files, nil
}

// OwnBinary is the copy of osupgrade that Finish adds, unless the tree has its own.
func OwnBinary(ctx context.Context, path string) (footprint.File, error) {
	binary := footprint.File{Path: Binary, Type: fileindex.File}
	f, err := os.Open(path)
	if err != nil {
		return binary, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return binary, err
	}
	binary.Size = info.Size()
	binary.Sum, err = fileindex.ReadSum(ctx, f, binary.Size, nil)
	return binary, err
}

// Files lists the deployment at root.
func Files(root string) (footprint.Files, error) {
	sums := map[string]fileindex.Sum{}
	// Ignore a damaged index: an extraction also shares only the files that it can read there.
	_ = fileindex.Files.Read(filepath.Join(root, Index), func(e fileindex.Entry) error {
		sums[e.Path] = e.Sum
		return nil
	})
	files, err := footprint.Read(root)
	for n, f := range files {
		files[n].Sum = sums[f.Path]
	}
	return files, err
}
