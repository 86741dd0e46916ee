package unpack

import (
	"archive/tar"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const (
	// cap_net_raw=ep
	capability = "\x01\x00\x00\x02\x00\x20\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	// user::rwx, user:1000:r--, group::r-x, mask::r-x, other::r-x
	acl = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xe8\x03\x00\x00" +
		"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x05\x00\xff\xff\xff\xff" + "\x20\x00\x05\x00\xff\xff\xff\xff"
)

func getxattr(t *testing.T, root, rel, name string) string {
	t.Helper()
	value := make([]byte, 256)
	n, err := unix.Lgetxattr(filepath.Join(root, rel), name, value)
	check(t, err)
	return string(value[:n])
}

func TestAttributes(t *testing.T) {
	ping := file("shared/ping", "x").mode(0o6755).owner(3000000, 3000001).
		xattr("security.capability", capability).xattr("system.posix_acl_access", acl).xattr("user.empty", "")
	ping.Uname, ping.ModTime = "root", time.Unix(1234567890, 123456789)
	null := entry(tar.TypeChar, "null", 0o666)
	null.Devmajor, null.Devminor = 1, 3
	tree, _ := extract(t, Options{}, layer(t,
		dir(".").mode(0o751),
		dir("shared").mode(0o3755).owner(5, 6).xattr("system.posix_acl_default", acl),
		ping, file("shared/plain", ""), dir("shared/sub"), null, entry(tar.TypeFifo, "pipe", 0o620),
		symlink("link", "shared/ping").owner(8, 9).xattr("trusted.note", "n"),
		file("text", "").mode(0o755).record("SCHILY.acl.access", "user::rwx,group::r-x,other::r-x,user:someone:r--:1000,mask::r-x"),
		file("named", "").record("SCHILY.acl.access", "user::rw-\nuser:someone:r--\n"),
		file("trivial", "").record("SCHILY.acl.access", "user::rw-\ngroup::r--\nother::r--\n"),
	))
	for rel, want := range map[string][3]uint32{
		".": {unix.S_IFDIR | 0o751}, "shared": {unix.S_IFDIR | 0o3755, 5, 6}, "shared/sub": {unix.S_IFDIR | 0o755},
		"shared/ping": {unix.S_IFREG | 0o6755, 3000000, 3000001}, "shared/plain": {unix.S_IFREG | 0o644},
		"null": {unix.S_IFCHR | 0o666}, "pipe": {unix.S_IFIFO | 0o620}, "link": {unix.S_IFLNK | 0o777, 8, 9},
	} {
		st := stat(t, tree.Root, rel)
		if got := [3]uint32{st.Mode, st.Uid, st.Gid}; got != want {
			t.Errorf("%s has mode and owner %o, want %o", rel, got, want)
		}
		if when := time.Unix(st.Mtim.Unix()); rel == ping.Name && !when.Equal(ping.ModTime) || rel != ping.Name && when.Unix() != 1e9 {
			t.Errorf("%s has the time %v", rel, when)
		}
	}
	for _, x := range [][3]string{
		{"shared/ping", "security.capability", capability}, {"shared/ping", "system.posix_acl_access", acl},
		{"shared/ping", "user.empty", ""}, {"shared", "system.posix_acl_default", acl},
		{"link", "trusted.note", "n"}, {"text", "system.posix_acl_access", acl},
	} {
		if got := getxattr(t, tree.Root, x[0], x[1]); got != x[2] {
			t.Errorf("%s has %s = %q", x[0], x[1], got)
		}
	}
	for _, rel := range []string{"shared/plain", "shared/sub", "named", "trivial"} {
		if got := xattrsOf(t, filepath.Join(tree.Root, rel)); got != nil {
			t.Errorf("%s has %v", rel, got)
		}
	}
	if st := stat(t, tree.Root, "null"); st.Rdev != unix.Mkdev(1, 3) {
		t.Errorf("the device is %x", st.Rdev)
	}
}

func TestNothingIsInheritedFromTheTarget(t *testing.T) {
	image := layer(t, file("d/f", "x").mode(0o666), symlink("l", "d"))
	want, _ := extract(t, Options{}, image)
	root := t.TempDir()
	check(t, os.Chown(root, 0, 50))
	check(t, unix.Chmod(root, 0o2755))
	check(t, unix.Setxattr(root, "system.posix_acl_default", []byte(acl), 0))
	extractIn(t, root, Options{}, image)
	wantSame(t, describe(t, want.Root, true), describe(t, root, true))
}

// The kernel is the judge of what it can hold.
func TestOnlyWhatLinuxCannotHoldIsDropped(t *testing.T) {
	testenv.NeedRoot(t)
	const access, inherited = "system.posix_acl_access", "system.posix_acl_default"
	noMask, backwards := acl[:28]+acl[36:], acl[:4]+acl[12:20]+acl[4:12]+acl[20:]
	for _, x := range [][2]string{
		{"com.apple.quarantine", "x"}, {"plain", "x"}, {"user.", "x"}, {"user.a", "x"}, {"trusted.a", "x"}, {"security.a", "x"},
		{"system.nfs4_acl", "x"}, {"security.capability", capability}, {"security.capability", capability[:12]},
		{access, acl}, {inherited, acl}, {access, noMask}, {access, backwards}, {access, acl[:20] + acl[12:]}, {access, "x"},
	} {
		for _, item := range []func() item{
			func() item { return file("f", "") }, func() item { return dir("f") },
			func() item { return symlink("f", "g") }, func() item { return entry(tar.TypeFifo, "f", 0o644) },
		} {
			bare, _ := extract(t, Options{}, layer(t, item()))
			holds := unix.Lsetxattr(bare.Root+"/f", x[0], []byte(x[1]), 0) == nil
			tree, _ := extract(t, Options{}, layer(t, item().xattr(x[0], x[1])))
			if _, err := unix.Lgetxattr(tree.Root+"/f", x[0], nil); holds != (err == nil) {
				t.Errorf("%q on type %c: the kernel takes it: %v; reading it back gives %v", x, item().Typeflag, holds, err)
			}
		}
	}
}

func TestParentsUnderAStrictUmask(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	tree, _ := extract(t, Options{},
		layer(t, dir("tmp").mode(0o1777), dir("gone").mode(0o700)),
		layer(t, file("tmp/new/f", ""), file("gone/f", ""), file(".wh.gone", "")))
	for rel, want := range map[string]uint32{"tmp": 0o1777, "tmp/new": 0o755, "tmp/new/f": 0o644, "gone": 0o755} {
		if got := stat(t, tree.Root, rel).Mode & 0o7777; got != want {
			t.Errorf("%s has mode %o, want %o", rel, got, want)
		}
	}
}

func TestSparseFilesKeepTheirHoles(t *testing.T) {
	source := t.TempDir()
	for name, size := range map[string]int64{"large": 8 << 20, "small": 96 << 10} {
		f, err := os.Create(filepath.Join(source, name))
		check(t, err)
		_, err = f.WriteAt([]byte("middle"), size/2+17)
		check(t, err)
		check(t, f.Truncate(size))
		check(t, f.Close())
	}
	for _, format := range [][]string{
		{"--format=gnu"}, {"--format=pax", "--sparse-version=0.0"},
		{"--format=pax", "--sparse-version=0.1"}, {"--format=pax", "--sparse-version=1.0"},
	} {
		tar := []byte(testenv.Run(t, "tar", slices.Concat(format, []string{"-cSf-", "-C", source, "large", "small"})...))
		image := layerOf(tar, tar)
		first, _ := extract(t, Options{}, image)
		reused, _ := extract(t, Options{Local: []Local{first}}, image)
		for _, root := range []string{first.Root, reused.Root} {
			wantSame(t, contents(t, source), contents(t, root))
			if blocks := stat(t, root, "large").Blocks + stat(t, root, "small").Blocks; blocks*512 > 32<<10 {
				t.Errorf("%v: the files take %d bytes", format, blocks*512)
			}
		}
	}
}
