package health

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/live"
)

// dataMounted requires a writable mount of a real disk: without the partition a node runs
// on tmpfs, and ext4 turns read-only when it finds damage.
func dataMounted(dir string) error {
	var here, parent unix.Stat_t
	var fs unix.Statfs_t
	if err := errors.Join(unix.Stat(dir, &here), unix.Stat(dir+"/..", &parent), unix.Statfs(dir, &fs)); err != nil {
		return fmt.Errorf("the data partition is not mounted: cannot read %s", dir)
	}
	if here.Dev == parent.Dev || fs.Type == unix.TMPFS_MAGIC {
		return fmt.Errorf("the data partition is not mounted at %s", dir)
	}
	if err := live.Writable(dir); err != nil {
		return fmt.Errorf("the data partition is not writable (%w): reboot, which runs a filesystem check on it", err)
	}
	return nil
}

func defaultRoute(context.Context) error {
	if !hasDefaultRoute() {
		return errors.New("there is no default route, and there was one before the upgrade")
	}
	return nil
}

// hasDefaultRoute reports whether there is a usable one, for IPv4 or IPv6.
func hasDefaultRoute() bool {
	return routeTable{file: "route", prefix: 7, flags: 3}.hasDefault() ||
		routeTable{file: "ipv6_route", prefix: 1, flags: 8}.hasDefault()
}

// routeTable names a file in /proc/net, and its columns for the prefix's mask or
// length and for the flags.
type routeTable struct {
	file          string
	prefix, flags int
}

func (t routeTable) hasDefault() bool {
	data, err := os.ReadFile("/proc/thread-self/net/" + t.file)
	if err != nil {
		return false
	}
	for line := range strings.Lines(string(data)) {
		fields := strings.Fields(line)
		// An IPv4 blackhole has no reject flag, and "*" for its device.
		if len(fields) <= max(t.prefix, t.flags) || fields[0] == "*" || strings.Trim(fields[t.prefix], "0") != "" {
			continue
		}
		flags, err := strconv.ParseUint(fields[t.flags], 16, 32)
		if err == nil && flags&unix.RTF_UP != 0 && flags&unix.RTF_REJECT == 0 {
			return true
		}
	}
	return false
}
