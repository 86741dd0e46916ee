package vm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

const userData = `#cloud-config
hostname: seeded
users:
  - name: ops
    groups: [sudo]
    ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ops]
ssh_deletekeys: false
ssh_genkeytypes: [ed25519]
write_files:
  - {path: /usr/local/bin/hello, content: "#!/bin/sh\necho hello\n", permissions: "0755"}
  - {path: /opt/cni/bin/plugin, content: "cni\n"}
  - {path: /usr/libexec/kubernetes/kubelet-plugins/volume/exec/driver, content: "volume\n"}
`

// ledger keeps its database open, with a write-ahead log, and adds a row at each start.
const ledger = `[Service]
User=ledger
StateDirectory=ledger
ExecStart=sh -c '(echo "pragma journal_mode=wal; create table if not exists boots(os); insert into boots values ($$(cut -d. -f1 /etc/debian_version));"; sleep infinity) | sqlite3 /var/lib/ledger/db'
[Install]
WantedBy=multi-user.target
`

// withdrawnCA is in both releases of Debian. The second image leaves it out of its list.
const withdrawnCA = "mozilla/ISRG_Root_X2.crt"

func TestDebian12To13AndBack(t *testing.T) {
	vm.Long(t)
	testenv.Need(t, "mkfs.vfat", "mcopy", "openssl")
	lab := vm.NewLab(t, debian.Cloud12)
	v12 := lab.Release("12")
	n := lab.Install(v12, vm.Options{
		Size: "6G", Machine: qemu.Config{Disks: []string{cloudSeed(t), emptyDisk(t, "second"), emptyDisk(t, "third")}},
		Etc: []vm.File{
			{Path: "fstab", Data: "LABEL=second /srv ext4 defaults 0 0\nLABEL=third /mnt/x ext4 defaults 0 0\n"},
			{Path: "systemd/system/ledger.service", Data: ledger},
			{Path: "own-ca.crt", Data: ownCA(t)},
			{Path: "osupgrade/config.d/50-slow.yaml", Data: "health:\n  timeout: 15m\n"},
		},
	})
	withdrawn := strings.Split(lab.RootFile("usr/share/ca-certificates/"+withdrawnCA).Data, "\n")[1]
	lab.UseRoot(debian.Cloud13)
	list := lab.RootFile("etc/ca-certificates.conf")
	list.Data = strings.Replace(list.Data, withdrawnCA+"\n", "", 1)
	v13 := lab.Release("13", list)

	n.Boot()
	wantIn(t, n.Run("cloud-init status --wait --long"), "status: done")
	n.Run("useradd --system ledger && systemctl enable --now ledger && useradd -m me && echo me:secret | chpasswd && echo mine > /home/me/f")
	n.Run("cp /etc/own-ca.crt /usr/local/share/ca-certificates/ && update-ca-certificates && update-alternatives --set editor /usr/bin/vim.tiny")
	n.Run("echo second > /srv/f && echo third > /mnt/x/f && touch /var/lib/owned && chown messagebus:crontab /var/lib/owned && chattr +i /etc/resolv.conf")
	n.Eventually("sqlite3 /var/lib/ledger/db 'select * from boots' | grep -q 12")
	const state = `uname -n; hello; cat /opt/cni/bin/plugin /usr/libexec/kubernetes/*/*/*/driver /srv/f /mnt/x/f /home/me/f /home/ops/.ssh/authorized_keys; ` +
		`findmnt -no LABEL /srv; findmnt -no LABEL /mnt/x; id ops; id me; id ledger; id messagebus; grep ^me: /etc/shadow /etc/subuid; ` +
		`stat -c %U:%G /var/lib/owned /var/lib/ledger/db /home/me/f /usr/bin/crontab /var/spool/cron/crontabs /usr/lib/dbus-1.0/dbus-daemon-launch-helper; ` +
		`stat -c %a /usr/bin/crontab; readlink /etc/alternatives/editor; head -1 /var/lib/dpkg/alternatives/editor; ` +
		`grep -cF "$(sed -n 2p /etc/own-ca.crt)" /etc/ssl/certs/ca-certificates.crt; lsattr /etc/resolv.conf; cat /etc/machine-id; md5sum /etc/ssh/ssh_host_*_key`
	before := n.Run(state)
	wantIn(t, before, "seeded\nhello\ncni\nvolume\nsecond\nthird\nmine\nssh-ed25519", "second\nthird\nuid=", "(sudo)", "messagebus:crontab", "vim.tiny\nmanual\n1\n")
	wantSound := func(boots string) {
		t.Helper()
		for _, check := range [][2]string{
			{"cloud-init status --wait --long", "status: done"}, {state, before},
			{"systemctl is-system-running --wait || systemctl --failed", "running"},
			{"grpck -r && ! cut -d: -f3 /etc/passwd | sort | uniq -d | grep . && echo whole", "whole"},
		} {
			if r := n.Try(check[0]); r.Code != 0 || !strings.Contains(r.Stdout, check[1]) {
				t.Errorf("after the boots of %s, want %q, got %v", boots, check[1], r)
			}
		}
		n.Eventually("test \"$(sqlite3 /var/lib/ledger/db 'pragma integrity_check; select group_concat(os) from boots' | xargs)\" = 'ok " + boots + "'")
	}

	rebootInto(n, n.Upgrade(v13))
	n.WantVersion(v13)
	wantSound("12,13")
	n.WantExit(1, "grep -qF "+withdrawn+" /etc/ssl/certs/ca-certificates.crt")
	t.Log(n.Run("osupgrade diff --local | grep HELD; osupgrade verify 2"))
	n.Run("useradd -m late")

	// Only this release of systemd has a soft reboot, which must not pass GRUB by.
	n.Run("osupgrade rollback")
	n.Console.Skip()
	n.Send("systemctl soft-reboot")
	n.WantBoots(1)
	n.WaitUp()
	n.WantVersion(v12)
	wantSound("12,13,12")
	n.WantOutput("stat -c %U /home/late; grep -cF "+withdrawn+" /etc/ssl/certs/ca-certificates.crt", "late\n1")
	t.Log(n.Run("osupgrade diff --local | grep HELD; osupgrade prune"))
}

func TestANewMajorOfPostgreSQLNeedsAMigration(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Postgres12)
	v12 := lab.Release("12")
	n := lab.Install(v12, vm.Options{})
	lab.UseRoot(debian.Postgres13)
	v13 := lab.Release("13")
	n.Offline("upgrade", "--stage-only", v13.Name)
	n.Boot()
	const psql = "cd /; runuser -u postgres -- /usr/lib/postgresql/15/bin/psql -Atc "
	n.Eventually(psql + "'create table kept as select 42'")
	wantMigrationAsked := func(id int, check string) {
		t.Helper()
		rebootInto(n, id, 1)
		failure := wantFastFailure(t, n, id, check)
		wantIn(t, failure.Output, "postgresql@17-main.service", "/var/lib/postgresql/15/main", "a migration is needed")
		wantIn(t, failure.Message, "data needs a migration")
		t.Log(n.Run("osupgrade history | grep -A2 'check '"))
		n.WantVersion(v12)
		n.WantOutput(psql+"'select * from kept'", "42")
	}

	t.Log("the image's new cluster is withheld, so the new server does not start")
	wantMigrationAsked(n.Upgrade(v13), "services")

	t.Log("the node takes the new cluster, and the new server serves it, empty")
	n.Run("mkdir -p /etc/osupgrade/config.d; echo 'follow: [/var/lib/postgresql/17]' > /etc/osupgrade/config.d/50-follow.yaml; osupgrade upgrade --retry " + v13.Name)
	wantMigrationAsked(n.Status().Next, "data-in-use")
}

func cloudSeed(t *testing.T) string {
	dir := t.TempDir()
	disk := filepath.Join(dir, "seed.img")
	testenv.Run(t, "mkfs.vfat", "-C", "-n", "CIDATA", disk, "2048")
	for name, content := range map[string]string{"user-data": userData, "meta-data": "instance-id: first\n"} {
		testenv.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		testenv.Run(t, "mcopy", "-i", disk, filepath.Join(dir, name), "::")
	}
	return disk
}

func emptyDisk(t *testing.T, label string) string {
	disk := filepath.Join(t.TempDir(), label+".img")
	testenv.Run(t, "mkfs.ext4", "-q", "-L", label, disk, "16M")
	return disk
}

func ownCA(t *testing.T) string {
	dir := t.TempDir()
	testenv.Run(t, "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=own", "-keyout", dir+"/key", "-out", dir+"/crt")
	pem, err := os.ReadFile(dir + "/crt")
	testenv.Check(t, err)
	return string(pem)
}
