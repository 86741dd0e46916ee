package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// A node here is a real Debian with its own sshd and sudo, in a chroot. It has its own mounts, processes
// and network, so its sshd is out of anybody's reach. The test binary runs in there, and plays both systems.
const rootVariable = "LOGIN_TEST_ROOT"

// helpers are for the scripts that make a node and upgrade it.
const helpers = `set -e
conf() { printf '%s\n' "$@" >>/etc/ssh/sshd_config.d/test.conf; }
key() { home=$(eval echo ~$1); mkdir -p $home/.ssh; echo "$2 $(cat /etc/ssh/ssh_host_${3:-ed25519}_key.pub)" >$home/.ssh/authorized_keys; chown -R $1: $home; }
person() { echo "$1:x:1000:1000::/home/$1:/bin/bash" >>/etc/passwd; echo "$1:x:1000:" >>/etc/group; echo "$1:!:20000:0:99999:7:::" >>/etc/shadow; key $1; }
admin() { person alice; echo 'alice ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/alice; }
password() { usermod -p '$6$salt$notARealHashOfAnything' $1; }
ca() { conf 'TrustedUserCAKeys /etc/ssh/ssh_host_ecdsa_key.pub'; }
`

// report is what the duty said in a node.
type report struct {
	Notes  []state.Note
	Misses []health.Miss
	// GotIn is what a real login with the test's keys showed afterwards.
	GotIn bool
	// LockOut is the forecast, and Leftovers what it left in /tmp.
	LockOut   *LockOut
	Leftovers []string
}

// tryLogins connects the node to itself, within its own network. sshd does not see that as loopback.
const tryLogins = `ip address add 192.0.2.2/32 dev lo
for user in root alice; do
	ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256 \
		-i /etc/ssh/ssh_host_ed25519_key -i /etc/ssh/ssh_host_rsa_key $user@192.0.2.2 'id -u; sudo -n id -u' | grep -x 0 && exit
done`

func TestMain(m *testing.M) {
	root := os.Getenv(rootVariable)
	if root == "" {
		os.Exit(m.Run())
	}
	play := map[string]func(root, scratch, before, after string) (report, error){"upgrade": upgradeIn, "forecast": forecastIn}[os.Args[1]]
	r, err := play(root, os.Args[2], os.Args[3], os.Args[4])
	if err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(r)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func unpackDebian(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a Debian root")
	}
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap")
	tar, err := debian.Server.Tar(t.Context())
	testenv.Check(t, err)
	root := t.TempDir()
	testenv.Run(t, "tar", "-C", root, "--numeric-owner", "--exclude=./boot", "--exclude=./usr/lib/modules", "--exclude=./usr/lib/grub", "--exclude=./usr/share", "-xf", tar)
	return root
}

// upgrade runs one script, notes the login, runs the other, and looks for the login again.
func upgrade(t *testing.T, root, before, after string) report {
	t.Helper()
	return inNode(t, root, "upgrade", before, after)
}

func inNode(t *testing.T, root, story, before, after string) (r report) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("/proc/self/exe", story, t.TempDir(), before, after)
	cmd.Env, cmd.Stderr = []string{rootVariable + "=" + root, "PATH=/usr/sbin:/usr/bin"}, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS,
	}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	testenv.Check(t, json.Unmarshal(out, &r))
	return r
}

func enter(root, scratch string) error {
	if err := unix.Mount("tmpfs", scratch, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir(scratch), os.Mkdir("upper", 0o755), os.Mkdir("work", 0o755), os.Mkdir("node", 0o755)); err != nil {
		return err
	}
	if err := unix.Mount("overlay", "node", "overlay", 0, "lowerdir="+root+",upperdir=upper,workdir=work"); err != nil {
		return err
	}
	return errors.Join(
		unix.Mount("proc", "node/proc", "proc", 0, ""), unix.Mount("/dev/null", "node/dev/null", "", unix.MS_BIND, ""),
		unix.Chroot("node"), os.Chdir("/"), unix.Sethostname([]byte("localhost")),
	)
}

// boot runs a script, and then starts sshd as a service would. A script may set $options, or remove sshd.
func boot(script string) error {
	const start = `
		[ ! -e /run/sshd.pid ] || { kill $(cat /run/sshd.pid); while [ -e /run/sshd.pid ]; do sleep 0.01; done; }
		[ -e /usr/sbin/sshd ] || exit 0
		mkdir -p /run/sshd; /usr/sbin/sshd $options
		until [ -s /run/sshd.pid ]; do sleep 0.01; done`
	if out, err := exec.Command("timeout", "60", "sh", "-c", helpers+script+"\n"+start).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", script, err, out)
	}
	return nil
}

func upgradeIn(root, scratch, before, after string) (r report, err error) {
	if err := enter(root, scratch); err != nil {
		return r, err
	}
	if err := boot("ip link set lo up; echo 127.0.0.1 localhost >/etc/hosts\n" + before); err != nil {
		return r, err
	}
	var arming state.Arming
	if err := health.NoteDuties(context.Background(), &arming, Duty{}); err != nil {
		return r, err
	}
	if err := boot(after); err != nil {
		return r, err
	}
	r.Notes = arming.Duties[state.LoginDuty]
	r.Misses, err = Duty{}.Missing(context.Background(), arming)
	if len(r.Misses) > 0 || after == "" {
		r.GotIn = exec.Command("timeout", "60", "sh", "-c", tryLogins).Run() == nil
	}
	return r, err
}
