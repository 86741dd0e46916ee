package login

import (
	"slices"
	"strings"
	"testing"
)

const (
	noRoot    = "conf 'PermitRootLogin no'; "
	sudoGroup = "person alice; usermod -aG sudo alice; "
)

// lockOuts are upgrades after which nobody can log in, with what history should say.
var lockOuts = map[string]struct{ before, after, why string }{
	"root is forbidden":                  {"key root", noRoot, "root: sshd has PermitRootLogin no"},
	"on the command line":                {"key root", "options='-o PermitRootLogin=no'", "PermitRootLogin no"},
	"in a vendor's file":                 {"key root", "mkdir -p /usr/etc/ssh; printf 'Match User root\nPermitRootLogin no\n' >/usr/etc/ssh/sshd_config; options='-f /usr/etc/ssh/sshd_config'", "PermitRootLogin no"},
	"but from the node itself":           {"key root", noRoot + "conf 'Match Address 127.0.0.1,::1' 'PermitRootLogin yes'", "PermitRootLogin no"},
	"but on a port that is closed":       {"key root", noRoot + "conf 'Match LocalPort 2222' 'PermitRootLogin yes'", "PermitRootLogin no"},
	"beside a user without sudo":         {"key root; person bob", noRoot, "bob: it can log in, but sudo gives it no shell"},
	"beside sudo for one command":        {"key root; person bob; echo 'bob ALL=NOPASSWD: /bin/ls' >/etc/sudoers.d/bob", noRoot, "sudo gives it no shell"},
	"beside sudo as another user":        {"key root; person bob; echo 'bob ALL=(ALL,!root) NOPASSWD: ALL' >/etc/sudoers.d/bob", noRoot, "sudo gives it no shell"},
	"sshd is removed":                    {"key root", "rm /usr/sbin/sshd", "no SSH server"},
	"sshd listens on loopback":           {"key root", "conf 'ListenAddress 127.0.0.1'", "listens only on 127.0.0.1:22"},
	"AllowUsers":                         {"key root", "conf 'AllowUsers deploy root@127.0.0.1'", "AllowUsers"},
	"DenyUsers":                          {"admin", "conf 'DenyUsers al*'", "alice: sshd's DenyUsers"},
	"AllowGroups":                        {"admin", "conf 'AllowGroups ssh-users'", "AllowGroups"},
	"DenyGroups":                         {"admin; usermod -aG adm alice", "conf 'DenyGroups adm'", "DenyGroups"},
	"a group gets only SFTP":             {"admin", "conf 'Match Group alice' 'ForceCommand internal-sftp'", "ForceCommand internal-sftp"},
	"keys are off":                       {"key root", "conf 'PubkeyAuthentication no'", "PubkeyAuthentication no"},
	"passwords are off":                  {sudoGroup + "password alice; rm -r /home/alice/.ssh", "conf 'PasswordAuthentication no'", "takes no password"},
	"root's password is off":             {"password root; conf 'PermitRootLogin yes'", "rm /etc/ssh/sshd_config.d/test.conf", "no password from root"},
	"a password is required too":         {"admin", "conf 'AuthenticationMethods publickey,password'", "the account has no password"},
	"keys are looked for elsewhere":      {"key root", "conf 'AuthorizedKeysFile /etc/ssh/keys/%u'", "no key in /etc/ssh/keys/root"},
	"keys are gone, beside userdbctl":    {"key root", "rm -r /root/.ssh; conf 'AuthorizedKeysCommand /usr/bin/userdbctl ssh-authorized-keys %u' 'AuthorizedKeysCommandUser root'", "no key in"},
	"cloud-init's key for root":          {"key root", `key root 'no-pty,command="echo Please login as debian, not root"'`, "only one command"},
	"the key has expired":                {"key root", `key root 'expiry-time="20200101"'`, "expired"},
	"the key's type is refused":          {"key root '' rsa", "conf 'PubkeyAcceptedAlgorithms ssh-ed25519'", "type ssh-rsa"},
	"the key is too short":               {"key root '' rsa", "conf 'RequiredRSASize 4096' 'HostKey /etc/ssh/ssh_host_ed25519_key'", "RequiredRSASize"},
	"the key is revoked":                 {"key root", "conf 'RevokedKeys /etc/ssh/ssh_host_ed25519_key.pub'", "RevokedKeys"},
	"the list of revoked keys is absent": {"key root", "conf 'RevokedKeys /etc/ssh/revoked'", "RevokedKeys"},
	"the home is open to all":            {"admin", "chmod 777 /home/alice", "can write to /home/alice"},
	"the user cannot read the keys":      {"admin", "chown root /home/alice/.ssh; chmod 700 /home/alice/.ssh", "may not read"},
	"the keys are a pipe":                {"key root", "rm /root/.ssh/*; mkfifo /root/.ssh/authorized_keys", "not a regular file"},
	"the authority is dropped":           {"ca", "rm /etc/ssh/sshd_config.d/test.conf", "no key in"},
	"the principals are absent":          {"ca", "conf 'AuthorizedPrincipalsFile /etc/ssh/principals/%u'", "no principal in /etc/ssh/principals/root"},
	"a locked account without PAM":       {"admin", "conf 'UsePAM no'", "locked"},
	"the account has expired":            {"admin", "chage -E 1 alice", "expired"},
	"a password that cannot be changed":  {"admin", "chage -d 0 alice", "must change its password"},
	"the account is gone":                {"admin", "sed -i /^alice/d /etc/passwd", "alice: there is no such account"},
	"the shell is gone":                  {"admin", "rm /bin/bash", "/bin/bash is missing"},
	"the shell is nologin":               {"key root", "usermod -s /usr/sbin/nologin root", "its shell is /usr/sbin/nologin"},
	"sudo is removed":                    {"admin", "rm /usr/bin/sudo", "sudo is not installed"},
	"sudo is not setuid":                 {"admin", "chmod u-s /usr/bin/sudo", "not setuid"},
	"sudo refuses its rules":             {"admin", "chmod 666 /etc/sudoers", "sudo fails"},
	"sudo ignores sudoers.d":             {"admin", "sed -i /includedir/d /etc/sudoers", "sudo gives it no shell"},
	"sudo asks for a password":           {"admin", "echo 'alice ALL=(ALL) ALL' >>/etc/sudoers", "password that is not set"},
	"sudo asks for root's password":      {sudoGroup + "password alice", "echo 'Defaults targetpw' >>/etc/sudoers", "password that is not set"},
}

// harmless are upgrades that look like a lock-out, and are none or cannot be judged.
var harmless = map[string]struct{ before, after string }{
	"another administrator":            {"key root; admin", noRoot},
	"one with a password for sudo":     {"key root; " + sudoGroup + "password alice", noRoot},
	"one whom sudo does not ask":       {"key root; " + sudoGroup + "echo 'Defaults:alice !authenticate' >>/etc/sudoers", noRoot},
	"one who may run su":               {"key root; person bob; echo 'bob ALL=NOPASSWD: /bin/ls, /usr/bin/su -' >/etc/sudoers.d/bob", noRoot},
	"one who knows root's password":    {"key root; person bob; password root; rm /usr/bin/sudo", noRoot},
	"one whom the image brings":        {"key root", noRoot + "admin"},
	"root from one network":            {"key root", noRoot + "conf 'Match Address 127.0.0.1,10.0.0.0/8' 'PermitRootLogin yes'"},
	"root by a pattern of addresses":   {"key root", noRoot + "conf 'Match User root Address 10.*' 'PermitRootLogin yes'"},
	"root on another port":             {"key root", noRoot + "conf 'Port 22' 'Port 2222' 'Match LocalPort 2222' 'PermitRootLogin yes'"},
	"users from some hosts":            {"key root", "conf 'AllowUsers root@10.0.0.0/8' 'DenyUsers root@10.1.*'"},
	"an allowed group":                 {"admin; usermod -aG adm alice", "conf 'AllowGroups adm'"},
	"RSA without SHA-1":                {"key root '' rsa", "conf 'PubkeyAcceptedAlgorithms rsa-sha2-512'"},
	"keys with CRLF, after a comment":  {"key root", `sed -i 's/$/\r/; 1i # mine' /root/.ssh/authorized_keys`},
	"keys that have moved":             {"key root", "mkdir /etc/ssh/keys; mv /root/.ssh/authorized_keys /etc/ssh/keys/root; conf 'AuthorizedKeysFile /etc/ssh/keys/%u'"},
	"a home that its own group writes": {"admin", "chmod -R g+w /home/alice"},
	"open modes without StrictModes":   {"admin", "chmod 777 /home/alice; conf 'StrictModes no'"},
	"certificates in place of keys":    {"key root", "rm -r /root/.ssh; ca"},
	"a second factor":                  {"admin", "conf 'KbdInteractiveAuthentication yes' 'AuthenticationMethods publickey,keyboard-interactive:pam'"},
	"a keys command":                   {"key root", "conf 'AuthorizedKeysFile none' 'AuthorizedKeysCommand /usr/bin/fetch-keys' 'AuthorizedKeysCommandUser nobody'"},
	"accounts in LDAP":                 {"key root", noRoot + "sed -i 's/^passwd:.*/& ldap/' /etc/nsswitch.conf"},
}

func TestUpgradesOfARealSSHD(t *testing.T) {
	root := unpackDebian(t)
	for name, c := range lockOuts {
		t.Run("a lock-out/"+name, func(t *testing.T) {
			r := upgrade(t, root, c.before, c.after)
			if len(r.Misses) != 1 || r.Misses[0].Line != "login:ssh" || !strings.Contains(r.Misses[0].Problem, c.why) {
				t.Errorf("want a miss with %q, got %+v", c.why, r)
			}
			if r.GotIn {
				t.Error("sshd and sudo let somebody become root")
			}
		})
	}
	for name, c := range harmless {
		t.Run("no alarm/"+name, func(t *testing.T) {
			if r := upgrade(t, root, c.before, c.after); len(r.Notes) != 1 || len(r.Misses) != 0 {
				t.Errorf("want a note and no miss, got %+v", r)
			}
		})
	}
	for user, before := range map[string]string{"root": "key root", "alice": "admin"} {
		t.Run("nothing changes for "+user, func(t *testing.T) {
			if r := upgrade(t, root, before, ""); len(r.Notes) != 1 || r.Notes[0].Facts[userFact] != user || len(r.Misses) != 0 || !r.GotIn {
				t.Errorf("want a note, no miss and a login, got %+v", r)
			}
		})
	}
	for name, before := range map[string]string{
		"no sshd":             "key root; rm /usr/sbin/sshd",
		"no keys":             "",
		"root was forbidden":  "key root; " + noRoot,
		"no way to root":      "person bob",
		"only a keys command": "conf 'AuthorizedKeysCommand /usr/bin/fetch-keys' 'AuthorizedKeysCommandUser nobody'",
	} {
		t.Run("nothing to note/"+name, func(t *testing.T) {
			if r := upgrade(t, root, before, "rm -f /usr/sbin/sshd"); len(r.Notes)+len(r.Misses) != 0 {
				t.Errorf("want no note and no miss, got %+v", r)
			}
		})
	}
}

func TestAServersCommandLine(t *testing.T) {
	for title, want := range map[string][]string{
		"sshd: /usr/sbin/sshd -D [listener] 0 of 10-100 startups":                     {},
		"sshd: /usr/sbin/sshd -D -o AllowUsers a b -f /x [listener] 1 of 10 startups": {"-o", "AllowUsers a b", "-f", "/x"},
		"/usr/sbin/sshd -D -oCiphers=aes256-ctr -E /var/log/ssh -Dp 2222":             {"-o", "Ciphers=aes256-ctr", "-p", "2222"},
		"sshd: alice [priv]":   nil,
		"/usr/sbin/sshd -D -R": nil,
	} {
		if got, isServer := parseCommand(title); isServer != (want != nil) || !slices.Equal(got, want) {
			t.Errorf("%s: %q, %t", title, got, isServer)
		}
	}
}

func FuzzParsers(f *testing.F) {
	f.Add("Match Address 10.*,!10.1.0.0/16 Host *.example LocalPort 22\n")
	f.Add("Matching Defaults entries for a on b:\n    !authenticate, targetpw\n\n    (ALL, !root : ALL) CWD=* NOPASSWD: /bin/su -, !ALL\n")
	f.Add("sshd: /usr/sbin/sshd -D -o A b [listener]")
	f.Fuzz(func(t *testing.T, text string) {
		if r := parseSudoList(text); r.rootShell && !r.understood {
			t.Error("a shell without a rule")
		}
		if options, _ := parseCommand(text); len(options)%2 != 0 {
			t.Errorf("an option without a value: %q", options)
		}
		for _, c := range clientsFor(matchLines(text), []string{"22"}) {
			if strings.Contains(c.host+c.address+c.localAddress, ",") {
				t.Errorf("sshd would read more than one value in %+v", c)
			}
		}
		for keyword, words := range parseSettings(text) {
			if len(words) == 0 {
				t.Errorf("%s has no value", keyword)
			}
		}
	})
}
