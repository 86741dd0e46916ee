package login

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const selinuxFS = "/sys/fs/selinux/"

// policy asks the kernel what SELinux lets sshd do. It holds sshd's contexts, and is empty unless SELinux enforces.
type policy []string

func runningPolicy(serverPID int) policy {
	if readWord(selinuxFS+"enforce") != "1" {
		return nil
	}
	const usual = "system_u:system_r:sshd_t:s0-s0:c0.c1023"
	server := usual
	if serverPID != 0 {
		server = readWord("/proc/" + strconv.Itoa(serverPID) + "/attr/current")
	}
	// Newer policies have a domain for the process that serves a connection.
	return policy{server, strings.Replace(server, ":sshd_t", ":sshd_session_t", 1)}
}

// denies is true only if the kernel knows at least one of sshd's contexts, and denies the access
// to all that it knows.
func (p policy) denies(label string, isDir bool) (denied bool) {
	class, permission := "file", "read"
	if isDir {
		class, permission = "dir", "search"
	}
	for _, context := range p {
		allowed, err := allows(context, label, class, permission)
		if allowed {
			return false
		}
		denied = denied || err == nil
	}
	return denied
}

func allows(context, label, class, permission string) (bool, error) {
	bit, err := strconv.ParseUint(readWord(selinuxFS+"class/"+class+"/perms/"+permission), 10, 5)
	if err != nil {
		return false, err
	}
	// The kernel answers a query that is written to this file in the next read.
	fd, err := unix.Open(selinuxFS+"access", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	f := os.NewFile(uintptr(fd), "access")
	defer f.Close()
	if _, err := fmt.Fprintf(f, "%s %s %s", context, label, readWord(selinuxFS+"class/"+class+"/index")); err != nil {
		return false, err
	}
	const permissiveDomain = 1
	var allowed, other, flags uint32
	_, err = fmt.Fscanf(f, "%x %x %x %x %d %x", &allowed, &other, &other, &other, &other, &flags)
	return err == nil && (allowed&(1<<(bit-1)) != 0 || flags&permissiveDomain != 0), err
}

// labelOf returns a file's label, or "". The kernel rejects a query with "", so that never counts as denied.
func labelOf(name string) string {
	label := make([]byte, 512)
	n, err := unix.Getxattr(name, "security.selinux", label)
	if err != nil {
		return ""
	}
	return strings.TrimRight(string(label[:n]), "\x00")
}

func readWord(name string) string {
	text, _ := os.ReadFile(name)
	return strings.Trim(string(text), "\x00\n")
}
