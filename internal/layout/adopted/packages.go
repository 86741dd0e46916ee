package adopted

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/judge"
)

// packaged has each path that the old system's packages own, with the hash of its content if
// that is known. Paths are absolute, and may lead through links.
type packaged map[string]string

// readPackages gives nothing for a database that it does not know.
func readPackages(ctx context.Context, root string) (packaged, error) {
	old := judge.FilesOf(os.DirFS(root))
	switch {
	case len(old.List(dpkgInfo)) > 0:
		return readDpkg(os.DirFS(root))
	case old.HasProgram("rpm"):
		// Its database has three formats, and the old system's own rpm knows the one in use.
		listing, err := tool.Chroot.Run(ctx, root, "rpm", "--query", "--all", "--queryformat", `[%{FILEFLAGS}\t%{FILEDIGESTS}\t%{FILENAMES}\n]`)
		if err != nil {
			return nil, fmt.Errorf("ask the old system's rpm for its files: %w", err)
		}
		return parseRPM(listing), nil
	}
	return nil, nil
}

const dpkgInfo = "var/lib/dpkg/info"

func readDpkg(root fs.FS) (packaged, error) {
	files := packaged{}
	lists, _ := fs.Glob(root, dpkgInfo+"/*.list")
	for _, list := range lists {
		names, err := fs.ReadFile(root, list)
		if err != nil {
			return nil, err
		}
		sums, err := fs.ReadFile(root, strings.TrimSuffix(list, ".list")+".md5sums")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for name := range strings.Lines(string(names)) {
			name = path.Clean("/" + strings.TrimSuffix(name, "\n"))
			files[name] += ""
		}
		for line := range strings.Lines(string(sums)) {
			if sum, name, ok := strings.Cut(strings.TrimSuffix(line, "\n"), "  "); ok {
				files[path.Clean("/"+name)] = sum
			}
		}
	}
	return files, nil
}

func parseRPM(listing string) packaged {
	// A package only claims the name of a ghost.
	const ghost = 1 << 6
	files := packaged{}
	for line := range strings.Lines(listing) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), "\t", 3)
		if flags, err := strconv.Atoi(fields[0]); err == nil && len(fields) == 3 && flags&ghost == 0 {
			files[path.Clean("/"+fields[2])] = fields[1]
		}
	}
	return files
}

// hasHash tells MD5 from SHA-256 by the length. It is false for any other, and for a file that cannot be read.
func hasHash(file, sum string) bool {
	hash := sha256.New()
	if len(sum) == 2*md5.Size {
		hash = md5.New()
	}
	f, err := os.Open(file)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = io.Copy(hash, f)
	return err == nil && hex.EncodeToString(hash.Sum(nil)) == sum
}
