package health

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// notData are the places where no application keeps its data.
var notData = []string{
	"/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/tmp",
	"/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/sbin", "/usr/share",
	"/var/cache", "/var/empty", "/var/lib/systemd", "/var/lock", "/var/log", "/var/run", "/var/tmp",
}

// commonParents hold the directories of many applications.
var commonParents = []string{"/", "/home", "/mnt", "/opt", "/root", "/srv", "/usr", "/usr/local", "/var", "/var/db", "/var/lib", "/var/local", "/var/opt", "/var/spool"}

var (
	versionNumber = regexp.MustCompile(`[-_]?v?\d+(\.\d+)*`)
	// scratchName is a directory for logs or temporary files.
	scratchName = regexp.MustCompile(`(?i)^\.?(te?mp|cache|logs?)($|[-_.])`)
	// generatedName has a date, a process id or a hash in it, and so differs from run to run.
	generatedName = regexp.MustCompile(`\d{3}|^[[:xdigit:]-]{12,}$|^[0-9A-Z]{20,}`)
)

// covers reports whether dir is part of the data in parent. A directory for a version, such as parent/15,
// counts as separate data.
func covers(parent, dir string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(dir, parent+"/"), "/")
	return dir == parent || subpath.Within(dir, parent) && !versionNumber.MatchString(first)
}

// dataDirOf returns the application directory that dir belongs to, or "" if it holds no application's data.
func dataDirOf(dir string) string {
	if !path.IsAbs(dir) || subpath.Within(dir, notData...) {
		return ""
	}
	found := "/"
	for _, parent := range commonParents {
		if subpath.Within(dir, parent) && len(parent) > len(found) {
			found = parent
		}
	}
	for name := range strings.SplitSeq(dir[len(found):], "/") {
		if scratchName.MatchString(name) {
			return ""
		}
		if generatedName.MatchString(name) && !slices.Contains(commonParents, found) {
			break
		}
		found = path.Join(found, name)
	}
	if slices.Contains(commonParents, found) {
		return ""
	}
	return found
}

// dataDirs lists the application directories that the service works in, or has a file open in for writing.
func (us *units) dataDirs(u unit) (dirs []string) {
	for _, h := range us.handles(u) {
		if dir := dataDirOf(h.workDir()); dir != "" {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	dirs = slices.Compact(dirs)
	return slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool {
		return slices.ContainsFunc(dirs, func(other string) bool { return other != dir && covers(other, dir) })
	})
}

// workDir returns the directory of a handle that is a working directory, or a file open for writing. Otherwise
// it returns "". The directory must be on a writable filesystem: a program that runs in its directory of the
// read-only image keeps no data there.
func (h handle) workDir() string {
	var disk unix.Statfs_t
	// Check the name first, since even a stat would hang on a dead network filesystem.
	if dataDirOf(h.target) == "" && dataDirOf(path.Dir(h.target)) == "" ||
		unix.Statfs(h.link, &disk) != nil || disk.Flags&unix.ST_RDONLY != 0 {
		return ""
	}
	if path.Base(h.link) == "cwd" {
		// A directory such as /opt/app-1.2 is where the program is installed, and not its data.
		if parent := path.Dir(h.target); parent == "/opt" || parent == "/usr/local" {
			return ""
		}
		return h.target
	}
	// The mode of the link says how the file was opened.
	link, linkErr := os.Lstat(h.link)
	file, err := os.Stat(h.link)
	if linkErr != nil || err != nil || link.Mode()&0o200 == 0 || !file.Mode().IsRegular() || path.Ext(h.target) == ".log" {
		return ""
	}
	return path.Dir(h.target)
}

// isCopy reports whether other has taken the place of dir: its path differs only in a version number, or it
// has mostly the same file names. It is false if dir is gone or empty, since then there is no data to lose.
func isCopy(other, dir string, armed time.Time) bool {
	ours, theirs := entries(dir), entries(other)
	if len(ours) == 0 || covers(dir, other) || covers(other, dir) {
		return false
	}
	if path.Clean(withoutVersion(other)) == path.Clean(withoutVersion(dir)) && !subpath.Within(dir, other) && !subpath.Within(other, dir) {
		return true
	}
	// A sibling that existed at the arming is not a copy. An application may have a directory for each user or
	// database, and open them as needed.
	if parent := path.Dir(dir); parent == path.Dir(other) && !slices.Contains(commonParents, parent) && madeBefore(other, armed) {
		return false
	}
	shared := slices.DeleteFunc(slices.Clone(theirs), func(name string) bool { return !slices.Contains(ours, name) })
	return len(shared) > 0 && 2*len(shared) >= len(theirs)
}

// entries gives the names in a directory, or in a huge one the first thousand.
func entries(dir string) []string {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(1000)
	return names
}

func madeBefore(dir string, moment time.Time) bool {
	var st unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_BTIME, &st) == nil && st.Mask&unix.STATX_BTIME != 0 &&
		time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).Before(moment)
}
