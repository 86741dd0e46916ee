package persist

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// seeded lists the files that the installation put in /etc.
type seeded struct {
	Format int      `json:"format"`
	Paths  []string `json:"paths"`
}

// waysIn stand for what was seeded, where that is not recorded.
var waysIn = []string{
	"/etc/systemd/network", "/etc/NetworkManager/system-connections", "/etc/network", "/etc/netplan", "/etc/sysconfig/network", "/etc/resolv.conf",
	"/etc/ssh/authorized_keys", "/etc/ssh/authorized_keys.d", "/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d", "/root/.ssh/authorized_keys",
}

// NoteSeeded records the files of a directory that was laid over /etc. With "" there were none.
func (d Dir) NoteSeeded(dir string) error {
	list := seeded{Format: record.Format}
	if dir != "" {
		err := filepath.WalkDir(dir+"/.", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			name, err = filepath.Rel(dir, name)
			list.Paths = append(list.Paths, "/etc/"+name)
			return err
		})
		if err != nil {
			return err
		}
	}
	return record.Save(string(d.sub("seeded.json")), list)
}

// Seeded gives what NoteSeeded recorded. Without a record it gives the usual places of network settings and logins.
func (d Dir) Seeded() (paths []string, recorded bool, err error) {
	list, err := record.Load[seeded](string(d.sub("seeded.json")))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrDamaged) {
		return waysIn, false, nil
	}
	return list.Paths, true, err
}

// statKept finds a path of /etc or the shared directories, through no link.
func (d Dir) statKept(id int, name string) (info fs.FileInfo, err error) {
	top := Dir(d.State(""))
	if fileindex.Under(name, "/etc") {
		top = Dir(d.home(id))
	}
	err = top.in(name[1:], func(parent beneath.Dir, name string) (err error) {
		info, err = os.Lstat(parent.Path(name))
		return err
	})
	if isUnreachable(err) {
		return nil, fs.ErrNotExist
	}
	return info, err
}

// Keepable turns the paths that a reset is to keep into those that UseFresh takes. Each of
// named has to be there, and any of usual may be missing.
func (d Dir) Keepable(id int, shared []deployment.Persistent, named, usual []string) ([]string, error) {
	kept := map[string]bool{}
	for i, given := range slices.Concat(named, usual) {
		name, err := stateName(given, shared)
		if err == nil {
			if _, err = d.statKept(id, name); errors.Is(err, fs.ErrNotExist) {
				err = fault.Usage.Errorf("usage", "%s cannot be kept, since the node has no such path, or a link leads to it: check its spelling, or name where the link leads", given)
			}
		}
		if err != nil && (i < len(named) || !errors.Is(err, fault.Usage)) {
			return nil, err
		} else if err == nil {
			kept[name] = true
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(kept)), func(name string) bool { return keeperOf(path.Dir(name), kept) != "" }), nil
}

// keeperOf gives the kept path that name is, or is below, or "".
func keeperOf(name string, kept map[string]bool) string {
	for ; name != "/"; name = path.Dir(name) {
		if kept[name] {
			return name
		}
	}
	return ""
}

// stateName gives a shared directory the name that it has on the partition, also if an image has it behind a link.
func stateName(given string, shared []deployment.Persistent) (string, error) {
	name := path.Clean(given)
	if !path.IsAbs(name) || !utf8.ValidString(name) {
		return "", fault.Usage.Errorf("usage", "%q cannot be kept: name an absolute path, in UTF-8", given)
	}
	dirs := []string{"/etc"}
	for _, p := range shared {
		if dirs = append(dirs, p.Name); p.At != p.Name && fileindex.Under(name, p.At) {
			return p.Name + strings.TrimPrefix(name, p.At), nil
		}
	}
	if !slices.ContainsFunc(dirs, func(dir string) bool { return fileindex.Under(name, dir) }) {
		return "", fault.Usage.Errorf("usage", "%s cannot be kept, since a reset changes only %s: name a path in those", given, strings.Join(dirs, ", "))
	}
	return name, nil
}

// Tally counts the files that a reset would delete, by directory, and those that it would keep.
func (d Dir) Tally(id int, keep []string) (deletes, keeps []api.Portion, err error) {
	kept, portions := map[string]bool{}, map[string]api.Portion{}
	for _, name := range keep {
		kept[name], portions[name] = true, api.Portion{Path: name}
	}
	for top, at := range map[string]string{d.Etc(id): "/etc", d.State(""): ""} {
		err := filepath.WalkDir(top, func(file string, entry fs.DirEntry, err error) error {
			var info fs.FileInfo
			if err == nil && !entry.IsDir() {
				info, err = entry.Info()
			}
			if info == nil {
				return onlyIO(err) // files come and go on a running node
			}
			name := at + strings.TrimPrefix(file, top)
			key := cmp.Or(keeperOf(name, kept), groupOf(name))
			portions[key] = api.Portion{Path: key, Files: portions[key].Files + 1, Bytes: portions[key].Bytes + info.Size()}
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(portions)) {
		if kept[name] {
			keeps = append(keeps, portions[name])
		} else {
			deletes = append(deletes, portions[name])
		}
	}
	return deletes, keeps, nil
}

// groupOf gives the directory of the application or the user that a file belongs to.
func groupOf(name string) string {
	parts, depth := strings.Split(path.Dir(name), "/"), 2
	switch {
	case fileindex.Under(name, "/var/lib"):
		depth = 3
	case fileindex.Under(name, "/etc"), fileindex.Under(name, "/root"):
		depth = 1
	}
	return strings.Join(parts[:min(len(parts), depth+1)], "/")
}
