package boot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// watch notes each name that is made on a filesystem, by any program.
type watch struct {
	dir    string
	events int
}

// startWatch needs Linux 5.9, with fanotify.
func startWatch(dir string) (*watch, error) {
	events, err := unix.FanotifyInit(unix.FAN_REPORT_DFID_NAME|unix.FAN_UNLIMITED_QUEUE|unix.FAN_NONBLOCK|unix.FAN_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fanotify_init", err)
	}
	if err := unix.FanotifyMark(events, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, unix.FAN_CREATE|unix.FAN_MOVED_TO|unix.FAN_ONDIR, unix.AT_FDCWD, dir); err != nil {
		return nil, errors.Join(os.NewSyscallError("fanotify_mark", err), unix.Close(events))
	}
	return &watch{dir, events}, nil
}

// end stops the watch and lists the new paths. Of a new directory it lists only the top.
func (w *watch) end() ([]string, error) {
	defer func() { _ = unix.Close(w.events) }()
	mount, err := os.Open(w.dir)
	if err != nil {
		return nil, err
	}
	defer mount.Close()
	made, dirs, buffer := map[string]bool{}, map[string]string{}, make([]byte, 256<<10)
	for {
		n, err := unix.Read(w.events, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return topmost(made), nil
		} else if err != nil {
			return nil, os.NewSyscallError("read fanotify's events", err)
		}
		for events := buffer[:n]; len(events) > 0; events = events[binary.NativeEndian.Uint32(events):] {
			if binary.NativeEndian.Uint64(events[8:])&unix.FAN_Q_OVERFLOW != 0 {
				return nil, errors.New("fanotify has dropped events")
			}
			handle, name := parseEvent(events)
			dir, known := dirs[string(handle.Bytes())]
			if !known {
				dir = pathOf(mount, handle)
				dirs[string(handle.Bytes())] = dir
			}
			if dir != "" {
				made[filepath.Join(dir, name)] = true
			}
		}
	}
}

// parseEvent reads what follows the event's header, its record's header and the filesystem's id.
func parseEvent(event []byte) (dir unix.FileHandle, name string) {
	rest := event[unix.FAN_EVENT_METADATA_LEN+4+8:]
	size, kind := binary.NativeEndian.Uint32(rest), binary.NativeEndian.Uint32(rest[4:])
	nameBytes, _, _ := bytes.Cut(rest[8+size:], []byte{0})
	return unix.NewFileHandle(int32(kind), rest[8:8+size]), string(nameBytes)
}

// pathOf gives where a directory is now, or "" if it is gone.
func pathOf(mount *os.File, handle unix.FileHandle) string {
	fd, err := unix.OpenByHandleAt(int(mount.Fd()), handle, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	return path
}

func topmost(paths map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(paths)), func(path string) bool {
		for dir := filepath.Dir(path); len(dir) > 1; dir = filepath.Dir(dir) {
			if paths[dir] {
				return true
			}
		}
		return false
	})
}
