package adopted

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func TestDataInUseIsAnObstacleUntilItIsSettled(t *testing.T) {
	const database, site, ledger = "unsettled-data: /var/lib/postgresql (4 B) is used by postgresql@15-main.service", "/var/www (8 B) is used by nginx.service", "/opt/ledger-1.2 (16 B) is used by ledger.service"
	s, _ := planFor(t, workingServer(), debian(), Options{})
	wantObstacles(t, s, ledger, site, database)
	if want := "osupgrade adopt os:1 --share /opt/ledger-1.2 --share /var/www --share /var/lib/postgresql"; s.Plan.Command != want {
		t.Errorf("the command is %q", s.Plan.Command)
	}
	for name, c := range map[string]struct {
		more    files
		options Options
		want    []string
	}{
		"shared":                     {options: settled},
		"carried and left":           {options: Options{Carry: []string{"/var/lib/postgresql"}, Leave: []string{"/var/www", "ledger.service"}}, want: nil},
		"only the part that is used": {more: files{"var/lib/postgresql/.history": "-"}, options: Options{Share: []string{"/var/lib/postgresql/15/main", "/var/www/shop", "/opt/ledger-1.2"}}},
		"another part":               {more: files{"var/lib/postgresql/11/old": "-"}, options: Options{Share: []string{"/var/lib/postgresql/11", "/var/www", "/opt/ledger-1.2"}}, want: []string{database}},
		"on a disk of its own":       {more: files{"etc/fstab": "UUID=1 /var/lib/postgresql\n"}, want: []string{ledger, site}},
		"named by a job":             {more: files{"usr/local/bin/report": "tar -C/tmp -cf x '/my.data/a'\r\n", "my.data/a": "-"}, options: settled, want: []string{"/my.data (1 B) is used by /usr/local/bin/report"}},
		"named by a job's script":    {more: files{"etc/cron.d/job": "@daily root /root/job", "root/job": `cd /var/lib/my\ app`, "var/lib/my app/a": "-"}, options: settled, want: []string{"/var/lib/my app (1 B) is used by /root/job"}},
		"a job's backups":            {more: files{"etc/cron.d/job": "@daily root date >/var/backups/job/day", "var/backups/job/day": "-"}, options: settled, want: []string{"/var/backups (1 B)"}},
		"named by a comment or URL":  {more: files{"usr/local/bin/report": "# /my.data\ncurl http://host/my.data\n", "my.data/a": "-"}, options: settled},
		"a program beside Debian's":  {more: files{"etc/cron.d/tool": "@daily root /usr/bin/tool\n", "usr/bin/tool": "-"}, options: settled, want: []string{"put it in the image"}},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := planFor(t, workingServer().with(c.more), debian(), c.options)
			wantObstacles(t, s, c.want...)
		})
	}
}

func TestAnImageMustDoTheMachinesWork(t *testing.T) {
	for name, c := range map[string]struct {
		old, image files
		unit, want string
	}{
		"another major version": {image: debian().without("usr/lib/postgresql").with(files{"usr/lib/postgresql/17/bin/postgres": "-"}), unit: "postgresql@15-main.service",
			want: "no-service: postgresql@15-main.service keeps data in /var/lib/postgresql/15/main, and the image has no /usr/lib/postgresql/15/bin/postgres"},
		"no web server":                  {image: debian().without(unitDir + "nginx"), unit: "nginx", want: "no-service: nginx.service"},
		"no cron":                        {image: debian().without(unitDir + "cron"), unit: "cron", want: "runs this machine's cron jobs"},
		"no interpreter":                 {image: debian().without("usr/bin/perl"), unit: "ledger", want: "the image has no /usr/bin/perl"},
		"no firewall":                    {image: debian().without(unitDir + "nftables"), unit: "nftables", want: "no-firewall: nftables.service loads"},
		"rules that were loaded by hand": {old: workingServer().without(wants + "nftables"), image: debian(), unit: "nftables", want: "no-firewall: this machine drops"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.old == nil {
				c.old = workingServer()
			}
			s, _ := planFor(t, c.old, c.image, settled)
			if wantObstacles(t, s, c.want); strings.Contains(s.Plan.Command, "--leave") {
				t.Errorf("the plan's command gives something up: %s", s.Plan.Command)
			}
			s, _ = planFor(t, c.old, c.image, Options{Share: settled.Share, Leave: []string{c.unit}})
			if wantObstacles(t, s); len(s.Verdict().LeftUnits) != 1 || s.Verdict().KeepsFirewall != (c.unit != "nftables") {
				t.Errorf("the trial is held to %+v", s.Verdict())
			}
		})
	}
}

// boot makes the pending copies, as init does.
func boot(s *Survey) error {
	return MakeCopies(s.Data(), func(Copy) (string, func(), error) { return s.RootDir, func() {}, nil })
}

func TestDataIsCopiedAtTheBootAndOnlyOnce(t *testing.T) {
	const rows = "var/lib/postgresql/15/main/base"
	options := Options{Share: []string{"/var/www", "/opt/ledger-1.2"}, Carry: []string{"/var/lib/postgresql"}}
	s, image := planFor(t, workingServer(), debian(), options)
	write := func(root, content string) { testenv.Check(t, os.WriteFile(root+"/"+rows, []byte(content), 0o600)) }
	carryTo(t, s, image, false)
	wantFiles(t, s.Data().State(""), files{rows: absent})

	write(s.RootDir, "rows at the shutdown")
	testenv.Check(t, boot(s))
	wantFiles(t, s.Data().State(""), files{rows: "rows at the shutdown"})
	write(s.Data().State(""), "rows of the node")
	testenv.Check(t, boot(s))
	wantFiles(t, s.Data().State(""), files{rows: "rows of the node"})

	t.Log("a second adoption copies it again, and sets the node's aside")
	write(s.RootDir, "later rows")
	carryTo(t, s, image, true)
	testenv.Check(t, boot(s))
	wantFiles(t, s.Data().State(""), files{rows: "later rows"})
	wantFiles(t, s.Data().Path(persist.SetAside), files{"merge-1/files/" + rows: "rows of the node"})

	t.Log("a copy that fails changes nothing, and stays due")
	carryTo(t, s, image, true)
	testenv.Check(t, os.RemoveAll(s.RootDir+"/var/lib/postgresql"))
	if err := boot(s); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	wantFiles(t, s.Data().State(""), files{rows: "later rows"})
	if pending, err := PendingCopies(s.Data()); len(pending) != 1 {
		t.Errorf("%v are pending, %v", pending, err)
	}
}

func TestANodeTakesMoreOfItsOldSystem(t *testing.T) {
	testenv.NeedRoot(t)
	// An older osupgrade has adopted it, and carried none of this.
	l := &Layout{RootDir: workingServer().with(files{"data/rows": "-", "home/": ""}).in(t)}
	testenv.Check(t, os.Chown(l.RootDir+"/opt/ledger-1.2", 333, 333))
	root := debian().with(files{"etc/fstab": "/run/osupgrade/machine/root/home /home none bind 0 0"}).in(t)
	testenv.Check(t, errors.Join(os.MkdirAll(string(l.Data().Deployment(2)), 0o700), os.Symlink(root+"/etc", l.Data().Etc(2))))
	amend := func(options Options) (api.Plan, error) {
		a, err := l.PlanAmendment(t.Context(), RunningNode{ID: 2, Root: root}, options)
		if err != nil {
			return api.Plan{}, err
		}
		return a.Plan(), a.Apply()
	}
	options := Options{Share: []string{"/opt/ledger-1.2", "/home"}, Carry: []string{"/etc/nginx", "/etc/nftables.conf", "/etc/systemd/system/ledger.service", "/var/www"}}
	_, err := amend(options)
	testenv.Check(t, errors.Join(err, boot(&Survey{Layout: *l})))
	wantFiles(t, root+"/etc", files{
		"fstab":         "/run/osupgrade/machine/root/home /home none bind 0 0\n/run/osupgrade/machine/root/opt/ledger-1.2 /opt/ledger-1.2 none bind 0 0\n",
		"nftables.conf": "policy drop\n", inWants + "nftables.service": "-> /" + unitDir + "nftables.service", "nginx/sites-enabled/default": absent,
		inWants + "ledger.service": "-> /etc/systemd/system/ledger.service", "passwd": workingServer()["etc/passwd"], "group": workingServer()["etc/group"],
	})
	wantFiles(t, l.Data().State(""), files{"var/www/shop/index.html": "the shop"})
	if r, err := Load(l.RootDir); err != nil || !slices.Contains(r.Shares, "/opt/ledger-1.2") {
		t.Errorf("adopt --finish would not spare the share: %v, %v", r.Shares, err)
	}
	if plan, err := amend(Options{Share: options.Share}); err != nil || len(plan.Shared) > 0 {
		t.Errorf("a second time it shares %v, %v", plan.Shared, err)
	}
	if _, err := amend(Options{Carry: []string{"/etc/passwd"}}); err == nil || !strings.Contains(err.Error(), "by hand") {
		t.Errorf("replacing the node's accounts gives %v", err)
	}
	if _, err := amend(Options{Share: []string{"/data"}}); err == nil || !strings.Contains(err.Error(), "persist: [/data]") {
		t.Errorf("a share with no mount point gives %v", err)
	}
}

func TestASiteUnderTheDefaultSettingsIsFound(t *testing.T) {
	old := workingServer().without("etc/nginx/sites-enabled/shop", "var/www").with(files{"var/www/html/index.html": "mine"})
	s, _ := planFor(t, old, debian(), Options{Share: []string{"/var/lib/postgresql", "/opt/ledger-1.2"}})
	wantObstacles(t, s, "/var/www (4 B) is used by nginx.service")
}

func TestAServiceThatNobodyWouldMissIsOnlyListed(t *testing.T) {
	s, _ := planFor(t, workingServer().without("etc/cron.d/report", "var/spool/cron/crontabs/root"), debian().without(unitDir+"cron", wants+"cron"), settled)
	if wantObstacles(t, s); !slices.Equal(s.Plan.LeftServices, []string{"cron.service", "chrony.service"}) {
		t.Errorf("the plan stops %v", s.Plan.LeftServices)
	}
}
