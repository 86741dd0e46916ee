package vm_test

import (
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

const giveRootAKey = "mkdir -p /root/.ssh; echo ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA >/root/.ssh/authorized_keys"

func TestSomebodyCanStillLogIn(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Server)
	// A socket starts this sshd, so none runs during the checks.
	hardened := func(version, settings string) vm.Release {
		return lab.Release(version,
			vm.File{Path: "etc/ssh/sshd_config.d/hardening.conf", Data: settings},
			vm.File{Path: "etc/systemd/system/multi-user.target.wants/.wh.ssh.service"}, vm.Enable("ssh.socket", "sockets.target"))
	}
	n := lab.Install(lab.Release("1"), vm.Options{Layout: "snapshot"})
	n.Boot()
	n.Run(giveRootAKey + "; useradd -m -s /bin/bash alice; echo 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/alice")
	n.Run("echo 127.0.1.1 $(cat /proc/sys/kernel/hostname) >>/etc/hosts")

	t.Log("a release forbids root's login, beside an administrator whose key comes late")
	v2 := hardened("2", "PermitRootLogin no\n")
	n.Run(`printf '[Unit]\nAfter=multi-user.target\n[Service]\nType=oneshot\nExecStart=sh -c "sleep 20; cp -rT /root/.ssh /home/alice/.ssh; chown -R alice /home/alice"\n' >/etc/systemd/system/keys.service`)
	n.Run("systemctl add-wants multi-user.target keys.service")
	n.Upgrade(v2)
	rebootInto(n, 2)
	n.WantVersion(v2)
	n.WantOutput("rm /etc/systemd/system/keys.service /etc/systemd/system/*.wants/keys.service; systemctl is-active ssh.socket ssh.service | xargs", "active inactive")

	t.Log("a release locks the administrator out too")
	n.Upgrade(hardened("3", "PermitRootLogin no\nAllowGroups operators\n"))
	rebootInto(n, 3, 2)
	n.WantVersion(v2)
	n.WantFailed(3, "checks")
	wantIn(t, unwrappedHistory(n), "alice: sshd's AllowGroups names none", "root: sshd has PermitRootLogin no", "login:ssh")
}

func unwrappedHistory(n *vm.Node) string {
	return strings.Join(strings.Fields(n.Run("osupgrade history")), " ")
}

func TestAResetThatLeavesNoLoginIsUndone(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	// A key might yet come, so the trial takes all its time.
	n := lab.Install(lab.Release("1", vm.File{Path: impatient.Path, Data: "health: {timeout: 60s}\n"}), vm.Options{})
	n.Boot()
	n.Run(giveRootAKey + "; osupgrade reset --yes")
	rebootInto(n, 1, 1)
	n.Run("test -s /root/.ssh/authorized_keys")
	wantIn(t, unwrappedHistory(n), "not-reset", "the check login")
}

func TestAKeyThatSELinuxHidesIsNoLogin(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.SELinux)
	n := lab.Install(lab.Release("1", enforcing), vm.Options{})
	n.Boot()
	n.Run(giveRootAKey)
	for _, step := range []struct {
		command string
		noted   bool
	}{
		{"restorecon -R /root", true},
		{"chcon -t var_log_t /root/.ssh/authorized_keys", false},
		{"chcon -t etc_t /root/.ssh/authorized_keys", true},
	} {
		n.Run(step.command)
		if out := n.Try("osupgrade doctor").Stdout; strings.Contains(out, "login:ssh") != step.noted {
			t.Errorf("after %s, doctor says:\n%s", step.command, out)
		}
	}
}
