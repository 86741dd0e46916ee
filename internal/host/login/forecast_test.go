package login

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// forecastIn starts a machine with one script. The node is a copy of that machine at /next, changed by the other.
// The files of sshd's that the second script has changed are the image's.
func forecastIn(root, scratch, before, after string) (r report, err error) {
	if err := enter(root, scratch); err != nil {
		return r, err
	}
	if err := boot("ip link set lo up; echo 127.0.0.1 localhost >/etc/hosts\n" + before); err != nil {
		return r, err
	}
	const copyMachine = `mkdir -p /next/usr/bin /next/usr/sbin /next/usr/lib && cp -a /etc /root /home /bin /next && cp -a /usr/bin/bash /usr/bin/su /usr/bin/sudo /next/usr/bin
		cd /next; drop() { name=etc/ssh/sshd_config.d/$1; shift; printf '%s\n' "$@" >>$name; }; conf() { drop image.conf "$@"; }
		`
	if out, err := exec.Command("sh", "-ec", copyMachine+after).CombinedOutput(); err != nil {
		return r, fmt.Errorf("%s: %w: %s", after, err, out)
	}
	f := Forecast{Files: Files{Root: os.DirFS("/next")}, Shells: map[string]string{"root": "/bin/bash", "alice": "/bin/bash", "bob": "/bin/bash"}}
	configs, _ := f.ConfigFiles()
	for _, c := range configs {
		if old, _ := os.ReadFile(c.Name); string(old) != c.Text {
			f.Suspects = append(f.Suspects, c.Name)
		}
	}
	r.LockOut = f.LockOut(context.Background())
	r.Leftovers, err = filepath.Glob("/tmp/osupgrade*")
	return r, err
}

func TestAForecastWithARealSSHD(t *testing.T) {
	const (
		dropIns = "/etc/ssh/sshd_config.d/"
		vendors = "mkdir -p usr/etc/ssh; echo 'PermitRootLogin no' >usr/etc/ssh/sshd_config; "
	)
	root, image := unpackDebian(t), []string{dropIns + "image.conf"}
	for name, c := range map[string]struct {
		before, after, why string
		causes             []string
	}{
		"root is forbidden":                 {"key root", noRoot + "drop other.conf 'MaxSessions 5'", "root: sshd has PermitRootLogin no", image},
		"in a file from Windows":            {"key root", `printf '\357\273\277permitrootlogin=NO\r\n' >etc/ssh/sshd_config.d/image.conf`, "PermitRootLogin no", image},
		"beside a newer sshd's settings":    {"key root", "conf 'PerSourcePenalties no' 'KexAlgorithms mlkem768x25519-sha256' 'HostKey /etc/none'; " + noRoot, "PermitRootLogin no", image},
		"twice":                             {"key root", noRoot + "drop z.conf 'DenyUsers root'; drop motd.conf 'PrintMotd no'", "PermitRootLogin no", []string{image[0], dropIns + "z.conf"}},
		"by a relative Include":             {"key root", "drop a.conf 'Include \"more/*\" # ours'; mkdir etc/ssh/more; echo 'AllowUsers x' >etc/ssh/more/b", "AllowUsers", []string{"/etc/ssh/more/b"}},
		"in the vendor's file, used alone":  {"key root", vendors + "rm etc/ssh/sshd_config", "PermitRootLogin no", []string{VendorConfig}},
		"beside a user who is not root now": {"key root; person bob", noRoot, "PermitRootLogin no", image},
		"beside the image's own user":       {"key root", noRoot + "echo 'core:$6$salt$notARealHashOfAnything:0:0::/:/bin/bash' >>etc/passwd", "PermitRootLogin no", image},
		"and the other has no sudo":         {"key root; admin", noRoot + "rm usr/bin/sudo", "alice: it can log in, but sudo is not installed", image},
		"passwords are off":                 {sudoGroup + "password alice; rm -r /home/alice/.ssh", "conf 'PasswordAuthentication no'", "takes no password", image},
		"a group is matched":                {"admin", "conf 'Match Group alice' 'ForceCommand internal-sftp'", "ForceCommand", image},
		"sshd listens on loopback":          {"key root", "conf 'ListenAddress 127.0.0.1'", "listens only on", image},
		"the home stays behind":             {"admin", "conf 'MaxSessions 5'; rm -r home/alice", "no key in /home/alice/.ssh/authorized_keys", nil},

		"nothing changes":                   {before: "key root"},
		"another administrator":             {before: "key root; admin", after: noRoot},
		"one who knows root's password":     {before: "key root; person bob; password root", after: noRoot + "rm usr/bin/sudo"},
		"root from one network":             {before: "key root", after: noRoot + "conf 'Match Address 10.0.0.0/8' 'PermitRootLogin yes'"},
		"the machine's file comes first":    {before: "key root; conf 'PermitRootLogin yes'", after: "drop z.conf 'PermitRootLogin no'"},
		"a file that is not included":       {before: "key root", after: "drop .hidden.conf 'PermitRootLogin no'; drop image.off 'PermitRootLogin no'"},
		"the vendor's file is overridden":   {before: "key root", after: vendors},
		"keys that a boot fetches":          {before: "key root", after: "conf 'AuthorizedKeysFile /run/keys/%u'"},
		"a keys command":                    {before: "key root", after: "conf 'AuthorizedKeysFile none' 'AuthorizedKeysCommand /usr/bin/keys' 'AuthorizedKeysCommandUser nobody'"},
		"a value that this sshd cannot use": {before: "key root", after: noRoot + "conf 'PubkeyAcceptedAlgorithms ssh-future'"},
		"a unit with settings of its own":   {before: "key root", after: noRoot + `printf '[Service]\nExecStart=/usr/sbin/sshd -D -o PermitRootLogin=yes\n' >etc/systemd/system/ssh.service`},
		"accounts in LDAP":                  {before: "key root", after: noRoot + "sed -i 's/^passwd:.*/& ldap/' etc/nsswitch.conf"},
		"nobody can log in now":             {before: "person bob", after: "conf 'AllowUsers x'"},
	} {
		t.Run(name, func(t *testing.T) {
			r := inNode(t, root, "forecast", c.before, c.after)
			if got := r.LockOut; (got != nil) != (c.why != "") || got != nil && (!strings.Contains(got.Why, c.why) || !slices.Equal(got.Causes, c.causes)) {
				t.Errorf("got %+v, want %q because of %v", got, c.why, c.causes)
			}
			if len(r.Leftovers) > 0 {
				t.Errorf("%v is left behind", r.Leftovers)
			}
		})
	}
}
