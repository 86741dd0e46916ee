package judge

import "testing"

// To read past what a scan has kept is to download the file's layer again.
func TestAScanKeepsTheSettingsOfLogins(t *testing.T) {
	const size = 5000
	for name, want := range map[string]int{
		"etc/ssh/sshd_config.d/50-hard.conf": size, "usr/etc/ssh/sshd_config": size, "etc/ssh/ca.pub": size, "etc/pam.d/sshd": size,
		"usr/lib/systemd/sshd_config.d/20-userdb.conf": size, "usr/share/crypto-policies/DEFAULT/opensshserver.txt": size,
		"etc/authselect/password-auth": size, "etc/nsswitch.conf": size, "usr/lib/systemd/system/ssh.service": size,
		"etc/ssh/moduli": programHead, "usr/sbin/sshd": programHead,
	} {
		if got := new(Heads).Want(name, size); got != want {
			t.Errorf("%d bytes of %s are kept, want %d", got, name, want)
		}
	}
}
