package adopted

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const absent = "(absent)"

// wantFiles compares only the files that it is given.
func wantFiles(t *testing.T, root string, want files) {
	t.Helper()
	found := filesIn(t, root)
	for name, content := range want {
		got, has := found[name]
		if !has {
			got = absent
		}
		if got != content {
			t.Errorf("%s is %q, want %q", name, got, content)
		}
	}
}

const inWants = "systemd/system/multi-user.target.wants/"

func TestTheMachinesConfigurationComesAlong(t *testing.T) {
	image := debian().without(wants + "nginx.service").with(files{
		"etc/nginx/nginx.conf": "new", "etc/profile": "new", "etc/nsswitch.conf": "new", "etc/pam.d/common-auth": "new", "etc/ld.so.cache": "new", "etc/apt/sources.list": "new",
	})
	s, root := planFor(t, workingServer(), image, settled)
	wantObstacles(t, s)
	own := files{
		"nginx/sites-enabled/default": absent, "issue": absent, inWants + "fstrim.timer": absent,
		"nftables.conf": "policy drop\n", "sysctl.d/90-shop.conf": "vm.swappiness=7\n", "cron.d/report": "@daily root /usr/local/bin/report\n",
		inWants + "nftables.service": "-> /" + unitDir + "nftables.service", inWants + "nginx.service": "-> /" + unitDir + "nginx.service",
		inWants + "ledger.service": "-> /etc/systemd/system/ledger.service", "group": "root:x:0:\nledger:x:333:\n",
	}
	followed := func(content string) files {
		return files{"nginx/nginx.conf": content, "profile": content, "nsswitch.conf": content, "pam.d/common-auth": content, "ld.so.cache": content, "apt/sources.list": content}
	}
	wantFiles(t, carryTo(t, s, root, false), own.with(followed("new")))
	wantFiles(t, s.Data().State(""), files{
		"var/spool/cron/crontabs/root": "@daily true\n", "usr/local/bin/report": "#!/bin/sh\n", "usr/local/bin/osupgrade": absent,
		"usr/local/share/ca-certificates/shop.crt": "CA", "opt/ledger": "-> ledger-1.2", "var/log/shop/": "",
	})
	if due, err := persist.EtcOf(s.Data(), 2).Due(); err != nil || !slices.Equal(due, []string{"update-ca-certificates"}) {
		t.Errorf("the commands due are %v, %v", due, err)
	}
	if diff := cmp.Diff([]string{"/var/lib/forgotten", "/var/log", "/etc/apt/sources.list"}, s.Plan.Left); diff != "" {
		t.Error(diff)
	}

	t.Log("the next image changes all of it, and gets its way only where the machine had changed nothing")
	for name := range followed("").with(files{"nftables.conf": "", "issue": ""}) {
		image["etc/"+name] = "newer"
	}
	_, err := etcdir.On(s.Data()).MergeFrom(s.Data().Deployment(2), 3, image.in(t)+"/etc")
	testenv.Check(t, err)
	wantFiles(t, s.Data().Etc(3), own.with(followed("newer")))
}

func TestAnEditOfAScriptedFileIsTheMachinesOwn(t *testing.T) {
	for name, edit := range map[string]files{
		"nsswitch.conf":     {"etc/nsswitch.conf": "passwd: files ldap\n"},
		"profile":           {"etc/profile": "umask 077\n"},
		"pam.d/common-auth": {"etc/pam.d/common-auth": "auth [success=1] pam_unix.so nullok\nauth requisite pam_deny.so\n"},
	} {
		s, root := planFor(t, workingServer().with(edit), debian(), settled)
		wantFiles(t, carryTo(t, s, root, false), files{name: edit["etc/"+name]})
	}
}

func TestOnlyAnEditOfAnOlderVersionHoldsTheImageBack(t *testing.T) {
	old := workingServer().with(files{"etc/nginx/nginx.conf": "mine", "etc/hosts": "mine"})
	s, root := planFor(t, old, debian().with(files{"etc/nginx/nginx.conf": "new"}), settled)
	carryTo(t, s, root, false)
	changes, err := persist.EtcOf(s.Data(), 2).Compare(root + "/etc")
	testenv.Check(t, err)
	var held []string
	for _, c := range changes {
		if c.HeldBack {
			held = append(held, c.Path)
		}
	}
	if !slices.Equal(held, []string{"/etc/nginx/nginx.conf"}) {
		t.Errorf("%v are held back", held)
	}
}

func TestAClosedDirectoryStaysClosed(t *testing.T) {
	s, root := planFor(t, workingServer(), debian(), Options{Share: []string{"/var/www/shop"}, Carry: []string{"/var/lib/postgresql/15"}})
	for _, dir := range []string{"/etc/nginx", "/var/www", "/var/lib/postgresql"} {
		testenv.Check(t, os.Chmod(s.RootDir+dir, 0o700))
	}
	for _, dir := range []string{carryTo(t, s, root, false) + "/nginx", s.Data().State("/var/www"), s.Data().State("/var/lib/postgresql")} {
		if info, err := os.Stat(dir); err != nil || info.Mode() != fs.ModeDir|0o700 {
			t.Errorf("%s is %v, %v", dir, info, err)
		}
	}
}

func TestAChmodComesAlongWithoutTheContent(t *testing.T) {
	s, err := surveyOf(t, debian(), Options{})
	testenv.Check(t, err)
	image := debian().with(files{"etc/nginx/nginx.conf": "new"}).in(t)
	testenv.Check(t, errors.Join(os.Chmod(s.RootDir+"/etc/nginx/nginx.conf", 0o600), os.Chmod(s.RootDir+"/etc/cron.d", 0o700), s.planFiles(t.Context(), os.DirFS(image))))
	etc := carryTo(t, s, image, false)
	wantFiles(t, etc, files{"nginx/nginx.conf": "new"})
	for name, want := range map[string]fs.FileMode{"nginx/nginx.conf": 0o600, "cron.d": 0o700} {
		if info, err := os.Stat(etc + "/" + name); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is %v, %v", name, info, err)
		}
	}
}

func TestAUnitThatTheImageTurnsOnIsNamed(t *testing.T) {
	s, _ := planFor(t, workingServer().without(byScript+"fstrim.timer"), debian(), settled)
	if want := []string{"the image enables fstrim.timer, which this machine has and does not enable"}; !slices.Equal(s.Plan.Warnings, want) {
		t.Errorf("the warnings are %q", s.Plan.Warnings)
	}
}

func TestCarryAndLeaveOverruleTheRule(t *testing.T) {
	options := settled
	options.Carry, options.Leave = []string{"/etc/nginx/"}, []string{"/etc/sysctl.d/90-shop.conf", "/etc/issue.d", "ledger"}
	old := workingServer().with(files{"etc/issue.d/a": "a"})
	s, root := planFor(t, old, debian().with(files{"etc/nginx/nginx.conf": "new", "etc/nginx/conf.d/more.conf": "new"}), options)
	wantObstacles(t, s)
	wantFiles(t, carryTo(t, s, root, false), files{
		"nginx/nginx.conf": "include sites-enabled/*;\n", "nginx/conf.d/more.conf": absent, "nginx/sites-enabled/default": absent,
		"sysctl.d/90-shop.conf": absent, "issue.d/a": absent, inWants + "ledger.service": absent,
	})
}

func TestAnotherFamilyGetsWhatMeansTheSame(t *testing.T) {
	fedora := files{
		"usr/lib/os-release": "ID=rocky\nID_LIKE=\"rhel fedora\"\n", "etc/passwd": "root:x:0:0::/root:/bin/sh\n", "etc/nginx/nginx.conf": "fedora", "etc/issue": "Rocky",
		"usr/bin/perl": "perl", "usr/lib/postgresql/15/bin/postgres": "postgres", "var/spool/cron/": "", "etc/pki/ca-trust/source/anchors/": "",
		unitDir + "nginx.service": "-", unitDir + "crond.service": "-", unitDir + "nftables.service": "-", unitDir + "postgresql@.service": "-",
	}
	s, _ := planFor(t, workingServer(), fedora, settled)
	wantObstacles(t, s, "foreign-settings: postgresql@15-main.service has settings in /etc/postgresql", "nginx.service has settings in /etc/nginx")

	options := settled
	options.Carry, options.Leave = []string{"/etc/postgresql"}, []string{"/etc/nginx"}
	s, root := planFor(t, workingServer(), fedora, options)
	wantObstacles(t, s)
	wantFiles(t, carryTo(t, s, root, false), files{
		"sysconfig/nftables.conf": "policy drop\n", inWants + "nftables.service": "-> /" + unitDir + "nftables.service",
		inWants + "crond.service": "-> /" + unitDir + "crond.service", "cron.d/report": "@daily root /usr/local/bin/report\n",
		"pki/ca-trust/source/anchors/shop.crt": "CA", "sysctl.d/90-shop.conf": "vm.swappiness=7\n", "systemd/system/ledger.service": workingServer()["etc/systemd/system/ledger.service"],
		"issue": "Rocky", "nginx/sites-enabled/shop": absent, "pam.d/common-auth": absent,
	})
	wantFiles(t, s.Data().State(""), files{"var/spool/cron/root": "@daily true\n"})
	if !slices.Contains(s.Plan.Left, "/etc/nginx/sites-enabled/shop") {
		t.Errorf("the plan leaves %v", s.Plan.Left)
	}
}

// Whatever an administrator has written, and wherever, the node has it or the plan names it.
func TestThePlanIsComplete(t *testing.T) {
	dirs := strings.Fields(`etc etc/nginx etc/apt etc/cron.d etc/systemd/system etc/netplan . opt mnt usr/bin usr/share usr/local usr/local/bin usr/local/src
		var var/lib var/lib/postgresql var/spool var/spool/cron var/www/html var/log home srv`)
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 0))
		written := files{}
		for i := range 12 {
			written[strings.TrimPrefix(dirs[r.IntN(len(dirs))]+[]string{"", "/new", "/new/cache"}[r.IntN(3)], "./")+fmt.Sprint("/own", i)] = fmt.Sprint("own", i)
		}
		image := debian()
		if r.IntN(2) == 0 {
			image["usr/lib/os-release"] = "ID=opensuse\n"
		}
		s, root := planFor(t, workingServer().with(written), image, settled)
		etc, shared := filesIn(t, carryTo(t, s, root, false)), filesIn(t, s.Data().State(""))
		for name, content := range written {
			name = strings.TrimPrefix(name, "./")
			isNamed := slices.ContainsFunc(slices.Concat(s.Plan.Shared, s.Plan.Left), func(listed string) bool { return strings.HasPrefix("/"+name+"/", listed+"/") })
			if !isNamed && etc[strings.TrimPrefix(name, "etc/")] != content && shared[name] != content && shared["var/spool/cron/crontabs/"+content] != content && shared["var/spool/cron/tabs/"+content] != content {
				t.Errorf("seed %d: /%s is neither carried, shared nor named as left", seed, name)
			}
		}
	}
}
