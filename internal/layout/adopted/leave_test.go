package adopted

import (
	"crypto/md5"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const menu = "### BEGIN /etc/grub.d/00_header ###\nset default=0\n### END /etc/grub.d/00_header ###\n" + ownEntries + "  source ${config_directory}/custom.cfg\n"

const ownEntries = "### BEGIN /etc/grub.d/10_linux ###\nmenuentry Debian {}\n### END /etc/grub.d/10_linux ###\n"

func begun(t *testing.T, old files) *Layout {
	root := old.in(t)
	_, hadCustom := old["boot/grub/custom.cfg"]
	m := &Layout{RootDir: root, BootDir: root + "/boot", Record: Record{OldName: "Old", Root: volume.Volume{UUID: "1"}, Menu: "grub/grub.cfg", HadCustom: hadCustom}}
	for range 2 {
		testenv.Check(t, m.Begin(time.Now()))
	}
	if order, _, faults := m.loader().Read(); len(faults) > 0 || len(order.Good) != 1 {
		t.Fatalf("the order is %v, with the faults %v", order, faults)
	}
	return m
}

func TestAnUndoLeavesEveryByte(t *testing.T) {
	for name, more := range map[string]files{
		"no custom.cfg":       {},
		"an empty one":        {"boot/grub/custom.cfg": ""},
		"no newline":          {"boot/grub/custom.cfg": "set timeout=9"},
		"a file from Windows": {"boot/grub/custom.cfg": "\ufeffset timeout=9\r\n\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			old := files{"boot/grub/grub.cfg": menu}
			maps.Copy(old, more)
			m := begun(t, old)
			if custom := filesIn(t, m.BootDir)["grub/custom.cfg"]; strings.Count(custom, "BEGIN osupgrade") != 1 || !strings.HasPrefix(custom, more["boot/grub/custom.cfg"]) {
				t.Errorf("custom.cfg is %q", custom)
			}
			testenv.Check(t, m.Unhook())
			testenv.Check(t, m.Remove())
			if diff := cmp.Diff(old, filesIn(t, m.RootDir)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAnUndoKeepsLaterEditsOfCustomCfg(t *testing.T) {
	m := begun(t, files{"boot/grub/grub.cfg": menu})
	edited := strings.ReplaceAll("before\n"+filesIn(t, m.BootDir)["grub/custom.cfg"]+"after\n", "\n", "\r\n")
	testenv.Check(t, os.WriteFile(m.BootDir+"/grub/custom.cfg", []byte(edited), 0o644))
	if _, _, faults := m.loader().Read(); len(faults) != 1 {
		t.Errorf("an edited hook has the faults %v", faults)
	}
	testenv.Check(t, m.Unhook())
	if got := filesIn(t, m.BootDir)["grub/custom.cfg"]; got != "before\r\nafter\r\n" {
		t.Errorf("custom.cfg is %q", got)
	}
}

func TestAnUndoDeletesNothingThatIsMounted(t *testing.T) {
	data := testenv.Filesystem(t, "ext4", 8<<20)
	m := begun(t, files{"boot/grub/grub.cfg": menu})
	testenv.Run(t, "mount", "--bind", data, string(m.Data()))
	defer testenv.Run(t, "umount", string(m.Data()))
	if err := m.Remove(); err == nil || !strings.Contains(err.Error(), "is mounted") || len(filesIn(t, data)) == 0 {
		t.Errorf("got %v, and the filesystem holds %v", err, filesIn(t, data))
	}
}

func finish(t *testing.T, m *Layout) files {
	deletions, err := m.PlanDeletions(t.Context())
	testenv.Check(t, err)
	testenv.Check(t, m.GiveUpOld(deletions))
	// A run that is cut short goes on from the list.
	deletions, err = m.PlanDeletions(t.Context())
	testenv.Check(t, err)
	testenv.Check(t, m.Finish(t.Context(), deletions))
	left := filesIn(t, m.RootDir)
	maps.DeleteFunc(left, func(name, _ string) bool {
		return strings.Contains(name, Ours) || strings.HasSuffix(name, "custom.cfg")
	})
	return left
}

func TestAFinishDeletesOnlyWhatPackagesBrought(t *testing.T) {
	going := files{"usr/lib/libc.so": "as shipped", "usr/share/doc/a/README": "as shipped", "usr/bin/sh": "-> dash", "boot/vmlinuz-1": "as shipped", "boot/initrd.img-1": "made here"}
	staying := files{
		"lib": "-> usr/lib", "usr/lib/os-release": "as shipped", "etc/conf": "as shipped", "usr/bin/edited": "edited", "usr/bin/mine": "nobody's",
		"var/www/index.html": "as shipped", "var/lib/db/table": "rows", "usr/bin/unsummed": "as shipped", "proc/": "",
	}
	var list, sums strings.Builder
	for _, name := range strings.Fields(`lib/libc.so usr/share/doc/a/README boot/vmlinuz-1 usr/lib/os-release etc/conf usr/bin/edited var/www/index.html usr/bin/gone ../../outside`) {
		fmt.Fprintf(&sums, "%x  %s\n", md5.Sum([]byte("as shipped")), name)
	}
	for _, name := range strings.Fields(`. lib proc usr/bin/sh usr/bin/unsummed usr/bin usr/share usr/share/doc usr/share/doc/a var/lib/db`) {
		fmt.Fprintf(&list, "/%s\n", name)
	}
	staying["var/lib/dpkg/info/a.list"], staying["var/lib/dpkg/info/a.md5sums"] = list.String(), sums.String()
	old := files{"boot/grub/grub.cfg": menu}
	maps.Copy(old, going)
	maps.Copy(old, staying)
	m := begun(t, old)
	m.Shares = []string{"/var/www"}
	staying["boot/grub/grub.cfg"] = strings.Replace(menu, ownEntries, "", 1)
	if diff := cmp.Diff(staying, finish(t, m)); diff != "" {
		t.Error(diff)
	}
}

func TestAFinishSparesWhatIsMountedElsewhere(t *testing.T) {
	m, elsewhere := Layout{RootDir: t.TempDir()}, t.TempDir()
	boot := testenv.Filesystem(t, "ext4", 8<<20)
	testenv.Run(t, "sh", "-ec", `mkdir "$1/boot" "$2/site"; mount --bind "$2" "$1/boot"; mount --bind "$2/site" "$3"`, "-", m.RootDir, boot, elsewhere)
	defer testenv.Run(t, "umount", m.RootDir+"/boot", elsewhere)
	if diff := cmp.Diff([]string{"/boot/site"}, m.inUse()); diff != "" {
		t.Error(diff)
	}
}

func TestAFinishEmptiesAReadOnlyUsr(t *testing.T) {
	testenv.NeedRoot(t)
	m := begun(t, files{"boot/grub/grub.cfg": menu, "usr/": "", "var/lib/dpkg/info/a.list": "/usr/sh\n"})
	testenv.Run(t, "sh", "-ec", `mount -t tmpfs usr "$1"; ln -s dash "$1/sh"; mount -o remount,ro "$1"`, "-", m.RootDir+"/usr")
	defer testenv.Run(t, "umount", m.RootDir+"/usr")
	if link, stays := finish(t, m)["usr/sh"]; stays {
		t.Errorf("/usr/sh is still %s", link)
	}
}

func TestAFinishWithNoKnownDatabaseDeletesNothing(t *testing.T) {
	old := files{"boot/grub/grub.cfg": strings.Replace(menu, ownEntries, "", 1), "usr/bin/sh": "-", "boot/initrd.img-1": "-"}
	if diff := cmp.Diff(old, finish(t, begun(t, old))); diff != "" {
		t.Error(diff)
	}
}

func TestAFinishAsksTheOldSystemsOwnRPM(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.Need(t, "rpm", "rpmbuild")
	const spec = "Name: a\nVersion: 1\nRelease: 1\nSummary: a\nLicense: none\nBuildArch: noarch\n%description\n%install\nmkdir -p %{buildroot}/opt/a\n" +
		"cd %{buildroot}/opt/a; echo shipped | tee 'a file' edited >log\n%files\n\"/opt/a/a file\"\n/opt/a/edited\n%ghost /opt/a/log\n"
	m, build := begun(t, files{"boot/grub/grub.cfg": menu}), files{"a.spec": spec}.in(t)
	testenv.Run(t, "sh", "-ec", `rpmbuild --quiet --define "_topdir $2" -bb "$2/a.spec"
		cp -rL --parents /usr/bin/rpm $(ldd /usr/bin/rpm | grep -o '/[^ ]*') /usr/lib/rpm/macros /usr/lib/rpm/rpmrc /etc/passwd /etc/group "$1"
		mkdir "$1/etc/rpm"; echo '%_dbpath /var/lib/rpm' >"$1/etc/rpm/macros"
		cp "$2"/RPMS/noarch/*.rpm "$1/a.rpm"
		chroot "$1" rpm --install --nodeps --noplugins --ignoresize /a.rpm
		echo mine | tee "$1/opt/a/edited"; echo shipped >"$1/opt/a/log"; test -f "$1/opt/a/a file"`, "-", m.RootDir, build)
	finish(t, m)
	if diff := cmp.Diff(files{"edited": "mine\n", "log": "shipped\n"}, filesIn(t, m.RootDir+"/opt/a")); diff != "" {
		t.Error(diff)
	}
}
