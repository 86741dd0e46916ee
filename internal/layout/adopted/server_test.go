package adopted

import (
	"crypto/md5"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const (
	unitDir = "usr/lib/systemd/system/"
	wants   = "etc/systemd/system/multi-user.target.wants/"
	// byScript has Debian's record of the units that a package's script has enabled.
	byScript = "var/lib/systemd/deb-systemd-helper-enabled/multi-user.target.wants/"
)

// packages are those of a small Debian server, as they are shipped.
var packages = map[string]files{
	"base-files": {
		"usr/lib/os-release": "ID=debian\n", "etc/issue": "Debian\n", "etc/sysctl.conf": "# nothing\n", "etc/sysctl.d/": "", "etc/apt/": "", "usr/bin/perl": "perl",
		"usr/share/libc-bin/nsswitch.conf": "passwd: files\n", "usr/share/base-files/profile": "umask 022\n", "usr/local/bin/": "", "etc/ssl/certs/": "", "etc/ssl/private/": "",
		"usr/share/pam/common-auth": "$auth_primary\nauth requisite pam_deny.so\n", "usr/share/pam-configs/unix": "Default: yes\n", "etc/pam.d/": "",
		unitDir + "fstrim.timer": "[Timer]",
	},
	"nginx": {
		"etc/nginx/nginx.conf": "include sites-enabled/*;\n", "etc/nginx/sites-available/default": "root /var/www/html;\n", "etc/nginx/sites-enabled/": "",
		"etc/logrotate.d/nginx": "weekly\n", "usr/sbin/nginx": "nginx", unitDir + "nginx.service": "[Service]",
	},
	"postgresql-common": {"etc/postgresql/": "", "var/lib/postgresql/": "", unitDir + "postgresql.service": "[Service]", unitDir + "postgresql@.service": "[Service]"},
	"postgresql-15":     {"usr/lib/postgresql/15/bin/postgres": "postgres"},
	"cron":              {"etc/cron.d/": "", "var/spool/cron/crontabs/": "", unitDir + "cron.service": "[Service]"},
	"nftables":          {"etc/nftables.conf": "flush ruleset\n", "usr/sbin/nft": "nft", unitDir + "nftables.service": "[Service]"},
}

// debian is a fresh installation: the packages, what their scripts make, and dpkg's database.
func debian() files {
	system := files{
		"etc/passwd": "root:x:0:0::/root:/bin/sh\n", "etc/group": "root:x:0:\n", "etc/profile": "umask 022\n", "etc/nsswitch.conf": "passwd: files systemd\n",
		"etc/pam.d/common-auth": "auth [success=1] pam_unix.so\nauth requisite pam_deny.so\n", "var/lib/pam/auth": "Module: unix\n[success=end] pam_unix.so\n",
		"etc/ld.so.cache": "cache", "etc/nginx/sites-enabled/default": "-> /etc/nginx/sites-available/default",
	}
	for _, unit := range []string{"nginx.service", "postgresql.service", "cron.service", "fstrim.timer"} {
		system[wants+unit], system[byScript+unit] = "-> /"+unitDir+unit, ""
	}
	for name, shipped := range packages {
		maps.Copy(system, shipped)
		info := "var/lib/dpkg/info/" + name
		system["var/lib/dpkg/status"] += "Package: " + name + "\nConffiles:\n"
		for file, content := range shipped {
			for at := path.Clean("/" + file); at != "/"; at = path.Dir(at) {
				if !strings.Contains(system[info+".list"], at+"\n") {
					system[info+".list"] += at + "\n"
				}
			}
			if sum := md5.Sum([]byte(content)); strings.HasPrefix(file, "etc/") && content != "" {
				system["var/lib/dpkg/status"] += fmt.Sprintf(" /%s %x\n", file, sum)
			} else if content != "" {
				system[info+".md5sums"] += fmt.Sprintf("%x  %s\n", sum, file)
			}
		}
	}
	return system
}

func (f files) without(prefixes ...string) files {
	rest := maps.Clone(f)
	maps.DeleteFunc(rest, func(name, _ string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	return rest
}

// workingServer has a database, a site, cron jobs, a firewall, and a service of its own.
func workingServer() files {
	return debian().without("etc/nginx/sites-enabled/default", "etc/issue", wants+"fstrim.timer").with(files{
		"etc/postgresql/15/main/postgresql.conf": "data_directory = '/var/lib/postgresql/15/main'\n", "var/lib/postgresql/15/main/base": "rows",
		"etc/nginx/sites-enabled/shop": "root /var/www/shop; # not /var/lib/nothing\naccess_log /var/log/shop/access.log;\n", "var/www/shop/index.html": "the shop", "var/log/shop/access.log": "GET",
		"etc/cron.d/report": "@daily root /usr/local/bin/report\n", "var/spool/cron/crontabs/root": "@daily true\n", "usr/local/bin/report": "#!/bin/sh\n", "usr/local/bin/osupgrade": "old",
		"etc/nftables.conf": "policy drop\n", wants + "nftables.service": "-> /" + unitDir + "nftables.service",
		"etc/systemd/system/ledger.service": "[Service]\nExecStart=/opt/ledger/run\n", wants + "ledger.service": "-> /etc/systemd/system/ledger.service",
		"opt/ledger": "-> ledger-1.2", "opt/ledger-1.2/run": "#!/usr/bin/perl\n",
		"etc/passwd": "root:x:0:0::/root:/bin/sh\nledger:x:333:333::/opt/ledger:/usr/sbin/nologin\n", "etc/group": "root:x:0:\nledger:x:333:\n",
		"etc/sysctl.d/90-shop.conf": "vm.swappiness=7\n", "usr/local/share/ca-certificates/shop.crt": "CA", "etc/apt/sources.list": "deb old\n",
		"var/lib/forgotten/table": "rows",
	})
}

var itsServices = []health.Service{
	{Name: "postgresql@15-main.service", File: "/" + unitDir + "postgresql@.service", Command: "/usr/lib/postgresql/15/bin/postgres", Enabled: true, Ports: []int{5432}, Data: []string{"/var/lib/postgresql/15/main"}},
	{Name: "nginx.service", File: "/" + unitDir + "nginx.service", Program: "/usr/sbin/nginx", Enabled: true, Ports: []int{80}},
	{Name: "cron.service", File: "/" + unitDir + "cron.service", Enabled: true, Data: []string{"/var/spool/cron"}},
	{Name: "chrony.service", File: "/" + unitDir + "chrony.service", Enabled: true, Data: []string{"/var/lib/chrony"}},
	{Name: "ledger.service", File: "/etc/systemd/system/ledger.service", Program: "/opt/ledger/run", Command: "/usr/bin/perl", Enabled: true},
}

var settled = Options{Share: []string{"/var/lib/postgresql", "/var/www", "/opt/ledger-1.2"}}

// planFor plans the adoption of a machine that runs itsServices, and gives the image's root too.
func planFor(t *testing.T, old, image files, options Options) (*Survey, string) {
	testenv.NeedRoot(t)
	root, imageRoot := old.in(t), image.in(t)
	s := &Survey{Layout: Layout{RootDir: root}, running: running{services: itsServices, dropsPackets: true}}
	testenv.Check(t, s.lookAtFiles(t.Context(), options))
	testenv.Check(t, s.planFiles(t.Context(), os.DirFS(imageRoot)))
	s.SuggestCommand("os:1", options)
	return s, imageRoot
}

func obstaclesOf(s *Survey) (lines []string) {
	for _, o := range s.Plan.Obstacles {
		lines = append(lines, o.Reason+": "+o.Message)
	}
	return lines
}

// wantObstacles takes a part of each one.
func wantObstacles(t *testing.T, s *Survey, parts ...string) {
	t.Helper()
	if got := obstaclesOf(s); !slices.EqualFunc(got, parts, strings.Contains) {
		t.Errorf("the obstacles are:\n%s\nwant %q", strings.Join(got, "\n"), parts)
	}
}

// BenchmarkPlan plans for a server with so many settings of its own, and ten times as many files of data.
func BenchmarkPlan(b *testing.B) {
	for _, count := range []int{500, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			old := workingServer()
			for i := range count {
				old[fmt.Sprintf("etc/nginx/sites/%d/%d", i/100, i)] = fmt.Sprintf("root /var/www/%d;\n", i)
			}
			for i := range 10 * count {
				old[fmt.Sprintf("var/www/%d/%d", i/100, i)] = ""
			}
			root, image := old.in(b), os.DirFS(debian().in(b))
			for b.Loop() {
				s := &Survey{Layout: Layout{RootDir: root}, running: running{services: itsServices}}
				testenv.Check(b, s.lookAtFiles(b.Context(), Options{}))
				testenv.Check(b, s.planFiles(b.Context(), image))
			}
		})
	}
}
