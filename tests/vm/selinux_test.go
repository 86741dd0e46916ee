package vm_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

var enforcing = vm.File{Path: "etc/selinux/config", Data: "SELINUX=enforcing\nSELINUXTYPE=default\n"}

// ledgerModule has a type that Debian's policy does not know.
const ledgerModule = `(type ledger_t)
(roletype object_r ledger_t)
(typeattributeset file_type (ledger_t))
(typeattributeset non_security_file_type (ledger_t))
(filecon "/usr/share/ledger(/.*)?" any (system_u object_r ledger_t ((s0) (s0))))
(filecon "/var/lib/ledger(/.*)?" any (system_u object_r ledger_t ((s0) (s0))))
`

// nextPolicy is Debian's with that module, as the root's own semodule builds it.
func nextPolicy(t *testing.T) (files []vm.File) {
	root, err := debian.SELinux.Tar(t.Context())
	testenv.Check(t, err)
	built, err := debian.Cached(filepath.Base(root)+".ledger.tar", func(out string) error {
		dir := t.TempDir()
		testenv.Run(t, "tar", "-C", dir, "-xf", root)
		testenv.Check(t, os.WriteFile(dir+"/ledger.cil", []byte(ledgerModule), 0o644))
		testenv.Run(t, "chroot", dir, "semodule", "--noreload", "--install", "/ledger.cil")
		testenv.Run(t, "tar", "-C", dir, "-cf", out, "etc/selinux/default/policy", "etc/selinux/default/contexts/files")
		return nil
	})
	testenv.Check(t, err)
	for name := range strings.FieldsSeq(testenv.Run(t, "tar", "-tf", built)) {
		if !strings.HasSuffix(name, "/") {
			dir := t.TempDir()
			testenv.Run(t, "tar", "-C", dir, "-xf", built, name)
			data, err := os.ReadFile(filepath.Join(dir, name))
			testenv.Check(t, err)
			files = append(files, vm.File{Path: name, Data: string(data)})
		}
	}
	return files
}

// wantLabelledAndNoDenial lets the image's own restorecon judge. Debian's policy denies some of
// Debian's own programs a few things, so only denials that involve our processes, our files or
// a file with no label count.
func wantLabelledAndNoDenial(t *testing.T, n *vm.Node) {
	t.Helper()
	n.WantOutput("getenforce", "Enforcing")
	// The policy lets restorecon write to a pipe, but not to the shell's files. The control shows that it is heard.
	n.WantOutput("touch /srv/control && chcon -t etc_t /srv/control && "+
		"restorecon -nviR /etc /opt /home /root /srv /usr/local /usr/share/ledger /var/lib/ledger /var/lib/shipped 2>&1 | cut -d' ' -f3", "/srv/control")
	denials := n.Run(`journalctl -b -o cat | grep -iE 'avc: +denied|selinux_err' | sed -E 's/(pid|ino)=[0-9]+ //g; s/.*avc: *//' | sort -u`)
	t.Logf("the denials of this boot:\n%s", denials)
	for line := range strings.Lines(denials) {
		if strings.Contains(line, "osupgrade") || strings.Contains(line, "unlabeled_t") || strings.Contains(line, "scontext=system_u:system_r:kernel_t") {
			t.Errorf("a denial that we cause: %s", line)
		}
	}
}

func TestAnEnforcingNode(t *testing.T) {
	vm.Long(t)
	eachLayout(t, func(t *testing.T, layout string) {
		lab := vm.NewLab(t, debian.SELinux)
		n := lab.Install(lab.ReleaseAs("stable", "1.0.0", enforcing), vm.Options{
			Layout: layout, WithoutArgs: []string{"audit=0"},
			Etc: []vm.File{{Path: "osupgrade/config.yaml", Data: "interval: 20s\nreboot: {coordinator: none}\n"}},
		})
		n.Boot()
		n.Run("mkdir /var/lib/ledger /var/lib/other && touch /var/lib/ledger/db /var/lib/other/own && chcon -t var_log_t /var/lib/other/own")
		n.WantOutput("systemctl is-active osupgrade ssh", "active\nactive")
		wantLabelledAndNoDenial(t, n)

		t.Log("the agent stages a policy with a type that the running one does not know")
		second := append(nextPolicy(t), enforcing, vm.File{Path: "usr/share/ledger/schema"}, vm.File{Path: "var/lib/shipped/new"})
		n.Console.Skip()
		v2 := lab.ReleaseAs("stable", "2.0.0", second...)
		n.WantBoots(2)
		n.WaitUp()
		n.WantVersion(v2)
		n.WantOutput("stat -c %C /usr/share/ledger/schema /var/lib/ledger/db /var/lib/other/own | cut -d: -f3", "ledger_t\nledger_t\nvar_log_t")
		n.Run("! grep -qs ^osupgrade-trial-guar[d] /proc/*/cmdline && ! touch /usr/written && ! test -e /.osupgrade/labels-due && osupgrade verify")
		wantLabelledAndNoDenial(t, n)
		n.WantOutput("journalctl -b -1 -o cat | grep -iE 'avc: +denied|selinux_err' | grep -E 'osupgrade|unlabeled_t' || true", "")
		if layout == "snapshot" {
			return
		}

		t.Log("the job arms a release with the first policy, whose boot hangs, and the guard ends it")
		hanging := slices.Concat([]vm.File{enforcing, impatient},
			vm.Unit("hang.service", "sysinit.target", "[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\n[Service]\nType=oneshot\nExecStart=sleep infinity\n"))
		n.Console.Skip()
		n.Send("osupgrade job --host-root / " + lab.Release("3.0.0", hanging...).Name + " >/var/job.log 2>&1")
		n.WantBoots(3, 2)
		n.WaitUp()
		n.WantVersion(v2)
		n.WantFailed(3, "no-boot")
		n.WantOutput("stat -c %C /var/lib/ledger/db | cut -d: -f3", "ledger_t")
		wantLabelledAndNoDenial(t, n)
	})
}
