// Package inventory finds what a machine has of its own: all that its packages did not bring or make. It only reads.
package inventory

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
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/judge"
)

// Packages has each path that a system's packages own. Paths are absolute. A link directly in
// the root, such as /lib, is resolved in them, but they may lead through other links.
type Packages map[string]File

// File is what the package database knows of a path.
type File struct {
	// Sum is the hash of the content as shipped, or "".
	Sum string
	// Setting is true of a file that is shipped to be edited.
	Setting bool
	// Owners names the packages. A directory often has several.
	Owners []string
}

// Owns reports whether a package has the path.
func (p Packages) Owns(name string) bool {
	_, owned := p[name]
	return owned
}

// SamePackage reports whether one package has both paths.
func (p Packages) SamePackage(a, b string) bool {
	return slices.ContainsFunc(p[a].Owners, func(owner string) bool { return slices.Contains(p[b].Owners, owner) })
}

// ReadPackages reads the database of dpkg or rpm. It gives nothing for any other.
func ReadPackages(ctx context.Context, root string) (Packages, error) {
	old, r := judge.FilesOf(os.DirFS(root)), reader{root: os.DirFS(root), files: Packages{}, tops: map[string]string{}}
	switch {
	case len(old.List(dpkgInfo)) > 0:
		return r.files, errors.Join(r.readDpkgLists(), r.readConffiles(), r.readUCF())
	case old.HasProgram("rpm"):
		// Its database has three formats, and the old system's own rpm knows the one in use.
		listing, err := tool.Chroot.Run(ctx, root, "rpm", "--query", "--all", "--queryformat", `[%{FILEFLAGS}\t%{FILEDIGESTS}\t%{=NAME}\t%{FILENAMES}\n]`)
		if err != nil {
			return nil, fmt.Errorf("ask the old system's rpm for its files: %w", err)
		}
		r.parseRPM(listing)
	}
	return r.files, nil
}

type reader struct {
	root  fs.FS
	files Packages
	// tops has where each name directly in the root leads.
	tops map[string]string
}

// add merges what one source says of a path with what is known.
func (r reader) add(name string, more File) {
	top, rest, _ := strings.Cut(path.Clean("/" + name)[1:], "/")
	if _, known := r.tops[top]; !known {
		if r.tops[top], _, _ = judge.Resolve(r.root, top); r.tops[top] == "" {
			r.tops[top] = top
		}
	}
	if name = path.Join("/", r.tops[top], rest); rest == "" {
		name = "/" + top
	}
	f := r.files[name]
	if more.Sum != "" {
		f.Sum = more.Sum
	}
	f.Setting, f.Owners = f.Setting || more.Setting, append(f.Owners, more.Owners...)
	r.files[name] = f
}

// eachLine treats a missing file as an empty one.
func (r reader) eachLine(name string, visit func(line string)) error {
	text, err := fs.ReadFile(r.root, name)
	for line := range strings.Lines(string(text)) {
		visit(strings.TrimSuffix(line, "\n"))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

const dpkgInfo = "var/lib/dpkg/info"

func (r reader) readDpkgLists() (err error) {
	lists, _ := fs.Glob(r.root, dpkgInfo+"/*.list")
	for _, list := range lists {
		stem := strings.TrimSuffix(list, ".list")
		owners := []string{path.Base(stem)}
		err = errors.Join(err, r.eachLine(list, func(name string) { r.add(name, File{Owners: owners}) }), r.eachLine(stem+".md5sums", func(line string) {
			if sum, name, ok := strings.Cut(line, "  "); ok {
				r.add(name, File{Sum: sum})
			}
		}))
	}
	return err
}

// readConffiles reads the lines " PATH SUM [obsolete]" below each package's field Conffiles.
func (r reader) readConffiles() error {
	inField := false
	return r.eachLine("var/lib/dpkg/status", func(line string) {
		if !strings.HasPrefix(line, " ") {
			inField = line == "Conffiles:"
		} else if inField {
			line = strings.TrimSuffix(strings.TrimSuffix(line[1:], " remove-on-upgrade"), " obsolete")
			if at := strings.LastIndexByte(line, ' '); at > 0 {
				r.add(line[:at], File{Sum: line[at+1:], Setting: true})
			}
		}
	})
}

// readUCF adds the settings that packages' scripts install through ucf, which remembers their hashes.
func (r reader) readUCF() error {
	return r.eachLine("var/lib/ucf/hashfile", func(line string) {
		if sum, name, ok := strings.Cut(line, "  "); ok {
			r.add(name, File{Sum: sum, Setting: true})
		}
	})
}

func (r reader) parseRPM(listing string) {
	// A package only claims the name of a ghost.
	const config, ghost = 1 << 0, 1 << 6
	for line := range strings.Lines(listing) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), "\t", 4)
		if flags, err := strconv.Atoi(fields[0]); err == nil && len(fields) == 4 && flags&ghost == 0 {
			r.add(fields[3], File{Sum: fields[1], Setting: flags&config != 0, Owners: fields[2:3]})
		}
	}
}

// HasHash tells MD5 from SHA-256 by the length. It is false for any other, and for a file that cannot be read.
func HasHash(file, sum string) bool {
	found, err := hashLike(file, sum)
	return err == nil && found == sum
}

// hashLike hashes a file by the same method as the example.
func hashLike(file, example string) (string, error) {
	hash := sha256.New()
	if len(example) == 2*md5.Size {
		hash = md5.New()
	}
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	_, err = io.Copy(hash, f)
	return hex.EncodeToString(hash.Sum(nil)), err
}
