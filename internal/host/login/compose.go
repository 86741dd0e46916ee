package login

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
)

// loginKeywords are the settings that decide who can log in. A composed copy has no others, since the
// running sshd would refuse those that only a newer one, or another distribution's, knows.
var loginKeywords = strings.Fields(`match port listenaddress addressfamily
	permitrootlogin allowusers allowgroups denyusers denygroups refuseconnection maxsessions forcecommand chrootdirectory
	usepam authenticationmethods passwordauthentication permitemptypasswords kbdinteractiveauthentication
	challengeresponseauthentication gssapiauthentication hostbasedauthentication
	pubkeyauthentication pubkeyacceptedalgorithms pubkeyacceptedkeytypes casignaturealgorithms requiredrsasize revokedkeys
	authorizedkeysfile authorizedkeyscommand authorizedkeyscommanduser trustedusercakeys
	authorizedprincipalsfile authorizedprincipalscommand authorizedprincipalscommanduser`)

// compose copies the system's sshd settings into dir. It returns the options that make an sshd read that copy.
func (f Files) compose(dir string) (options []string, err error) {
	files, err := f.ConfigFiles()
	if err != nil {
		return nil, err
	}
	copyOf := func(name string) string {
		return filepath.Join(dir, strconv.Itoa(slices.IndexFunc(files, func(c ConfigFile) bool { return c.Name == name })))
	}
	for _, file := range files {
		var text strings.Builder
		for line := range strings.Lines(file.Text + "\n") {
			d := parseDirective(line)
			for _, name := range f.included(d) {
				fmt.Fprintf(&text, "Include \"%s\"\n", copyOf(name))
			}
			if d.decidesLogins() {
				text.WriteString(line)
			}
		}
		if err := os.WriteFile(copyOf(file.Name), []byte(text.String()), 0o600); err != nil {
			return nil, err
		}
	}
	hostKey := filepath.Join(dir, "key")
	return []string{"-f", copyOf(files[0].Name), "-h", hostKey}, writeHostKey(hostKey)
}

func (d directive) decidesLogins() bool { return slices.Contains(loginKeywords, d.keyword) }

// writeHostKey makes a throwaway key, since sshd prints no settings without one.
func writeHostKey(name string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return err
	}
	return os.WriteFile(name, pem.EncodeToMemory(block), 0o600)
}
