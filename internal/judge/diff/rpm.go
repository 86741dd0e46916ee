package diff

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	rpmdb "github.com/knqyf263/go-rpmdb/pkg"
	_ "modernc.org/sqlite" // the driver that rpmdb expects, with no cgo

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/judge"
)

// rpmPaths lists where rpm's database may be: in the directory of Fedora and SUSE, of ostree, and of the
// others. In each it lists the three formats, newest first.
func rpmPaths() (paths []string) {
	for _, dir := range []string{"usr/lib/sysimage/rpm/", "usr/share/rpm/", "var/lib/rpm/"} {
		paths = append(paths, dir+"rpmdb.sqlite", dir+"Packages.db", dir+"Packages")
	}
	return paths
}

// readRPM works on a copy, since the library and SQLite want a plain path.
func readRPM(s source, path string) (_ []pkg, err error) {
	dir, err := scratch.NewDirectory(s.scratch, scratch.RPMDB)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dir.Remove()) }()
	f, err := os.Create(filepath.Join(dir.Path, "packages"))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := s.copyTo(f, path); err != nil {
		return nil, err
	}
	if err := applyLog(s, path, f.Name()); err != nil {
		return nil, err
	}
	packages, err := listRPM(f)
	if err != nil && !fault.IsIO(err) {
		return nil, damaged("%v", err)
	}
	return packages, err
}

// applyLog brings the copy of the database at path up to date with SQLite's write-ahead log,
// if the system has one. The readers that follow look at the database's file alone.
func applyLog(s source, path, copied string) error {
	log, info, err := judge.Resolve(s.tree, path+"-wal")
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	} else if err != nil {
		return err
	}
	f, err := os.Create(copied + "-wal")
	if err != nil {
		return err
	}
	if err := errors.Join(s.copyTo(f, log), f.Close()); err != nil {
		return err
	}
	db, err := sql.Open("sqlite", copied)
	if err != nil {
		return err
	}
	_, err = db.Exec("PRAGMA wal_checkpoint(TRUNCATE)")
	if err = errors.Join(err, db.Close()); err != nil {
		return damaged("its log cannot be applied: %v", err)
	}
	return nil
}

func listRPM(f *os.File) (packages []pkg, err error) {
	// The library panics on some malformed headers.
	defer func() {
		if bug := recover(); bug != nil {
			err = fmt.Errorf("it is malformed: %v", bug)
		}
	}()
	if err := checkRPMFile(f); err != nil {
		return nil, err
	}
	db, err := rpmdb.Open(f.Name())
	if err != nil {
		return nil, err
	}
	defer db.Close()
	list, err := db.ListPackages()
	for _, p := range list {
		// rpm keeps the keys that it trusts as packages of this name.
		if p.Name == "gpg-pubkey" {
			continue
		}
		version := p.Version + "-" + p.Release
		if p.EpochNum() != 0 {
			version = fmt.Sprintf("%d:%s", p.EpochNum(), version)
		}
		packages = append(packages, pkg{p.Name, p.Arch, version})
	}
	return packages, err
}
