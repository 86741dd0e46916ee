package login

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rsa"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// key is a line of a file such as authorized_keys.
type key struct {
	ssh.PublicKey
	options []string
}

// parseKeys skips lines that are not keys, as sshd does.
func parseKeys(text []byte) (keys []key) {
	for {
		public, _, options, rest, err := ssh.ParseAuthorizedKey(text)
		if err != nil {
			return keys
		}
		keys, text = append(keys, key{public, options}), rest
	}
}

func (k key) option(name string) (value string, found bool) {
	for _, option := range k.options {
		if has, value, _ := strings.Cut(option, "="); strings.EqualFold(has, name) {
			return strings.Trim(value, `"`), true
		}
	}
	return "", false
}

func (a attempt) byKey(ctx context.Context) answer {
	if !a.isOn("pubkeyauthentication") {
		return refuse("sshd has PubkeyAuthentication no")
	}
	var revoked []key
	if name := a.value("revokedkeys"); name != "" {
		text, err := a.sys.readFile(name)
		if err != nil {
			return refuse("sshd refuses every key, since it cannot read its RevokedKeys: %v", err)
		}
		revoked = parseKeys(text)
	}
	var answers []answer
	for _, name := range a.keyFiles() {
		text, readable := a.sys.readAsSSHD(ctx, a, name)
		keys := parseKeys(text)
		if readable.certainty != yes {
			answers = append(answers, readable)
		}
		for _, k := range keys {
			_, isAuthority := k.option("cert-authority")
			result := a.accepts(k, isAuthority, revoked)
			result.who.keyFile = name
			answers = append(answers, result)
		}
	}
	if len(answers) == 0 {
		none := refuse("there is no key in %s", cmp.Or(strings.Join(a.keyFiles(), " or "), "any AuthorizedKeysFile"))
		none.mayAppear = true
		answers = append(answers, none)
	}
	// systemd sets userdbctl up on many systems. It has no keys for the accounts of /etc/passwd.
	command := a.value("authorizedkeyscommand")
	if command != "" && !strings.HasSuffix(command, "/userdbctl ssh-authorized-keys %u") {
		answers = append(answers, cannotTell("sshd asks an AuthorizedKeysCommand"))
	}
	return anyOf(append(answers, a.byCertificate(ctx, revoked))...)
}

// expand gives the file that a setting such as AuthorizedKeysFile means for the user.
func (a attempt) expand(name string) string {
	name = strings.NewReplacer("%%", "%", "%h", a.user.Home, "%u", a.user.Name, "%U", strconv.Itoa(a.user.Uid)).Replace(name)
	if name = strings.TrimPrefix(name, "~/"); !path.IsAbs(name) {
		return path.Join(a.user.Home, name)
	}
	return name
}

func (a attempt) keyFiles() (names []string) {
	for _, setting := range strings.Fields(a.value("authorizedkeysfile")) {
		name := a.expand(setting)
		// OpenSSH 10 takes patterns here.
		if found := a.sys.glob(name); len(found) > 0 {
			names = append(names, found...)
		} else {
			names = append(names, name)
		}
	}
	return names
}

func (a attempt) byCertificate(ctx context.Context, revoked []key) answer {
	name := a.value("trustedusercakeys")
	if name == "" {
		return answer{}
	}
	text, _ := a.sys.readFile(name) // sshd too continues if it cannot be read
	var answers []answer
	for _, k := range parseKeys(text) {
		answers = append(answers, a.accepts(k, true, revoked))
	}
	if len(answers) == 0 {
		return answer{why: "there is no key in " + name, mayAppear: true}
	}
	return allOf(anyOf(answers...), a.hasPrincipal(ctx))
}

// hasPrincipal says whether a certificate can name the user. By default the principal is the user's name.
func (a attempt) hasPrincipal(ctx context.Context) answer {
	result := granted
	if name := a.value("authorizedprincipalsfile"); name != "" {
		text, readable := a.sys.readAsSSHD(ctx, a, a.expand(name))
		result = allOf(readable, answer{why: "there is no principal in " + a.expand(name), mayAppear: true})
		for line := range strings.Lines(string(text)) {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				return granted
			}
		}
	}
	if a.value("authorizedprincipalscommand") != "" {
		return cannotTell("sshd asks an AuthorizedPrincipalsCommand")
	}
	return result
}

// accepts judges a user's key, or that of an authority which signs users' certificates.
func (a attempt) accepts(k key, isAuthority bool, revoked []key) answer {
	// OpenSSH 8.5 renamed the setting.
	accepted := cmp.Or(a.value("pubkeyacceptedalgorithms"), a.value("pubkeyacceptedkeytypes"))
	setting, algorithms := "PubkeyAcceptedAlgorithms", accepted
	if isAuthority {
		setting, algorithms = "CASignatureAlgorithms", cmp.Or(a.value("casignaturealgorithms"), accepted)
	}
	signsWith := func(algorithm string) bool {
		return algorithm == k.Type() || k.Type() == ssh.KeyAlgoRSA && (algorithm == ssh.KeyAlgoRSASHA256 || algorithm == ssh.KeyAlgoRSASHA512)
	}
	leastBits, _ := strconv.Atoi(a.value("requiredrsasize"))
	_, hasCommand := k.option("command")
	switch {
	case hasCommand:
		return refuse("a key runs only one command")
	case k.hasExpired():
		return refuse("a key has expired")
	case isAuthority && !strings.Contains(accepted, "-cert-"):
		return refuse("sshd's PubkeyAcceptedAlgorithms has no certificates")
	case !slices.ContainsFunc(strings.Split(algorithms, ","), signsWith):
		return refuse("sshd's %s does not accept a key of type %s", setting, k.Type())
	case k.isRSAShorterThan(leastBits):
		return refuse("a key is shorter than sshd's RequiredRSASize %d", leastBits)
	case slices.ContainsFunc(revoked, func(r key) bool { return bytes.Equal(r.Marshal(), k.Marshal()) }):
		return refuse("a key is in sshd's RevokedKeys")
	}
	return granted
}

func (k key) isRSAShorterThan(bits int) bool {
	if plain, ok := k.PublicKey.(ssh.CryptoPublicKey); ok {
		public, isRSA := plain.CryptoPublicKey().(*rsa.PublicKey)
		return isRSA && public.N.BitLen() < bits
	}
	return false
}

// hasExpired compares only the date, so that the time zone does not matter.
func (k key) hasExpired() bool {
	const day = "20060102"
	expiry, found := k.option("expiry-time")
	return found && expiry[:min(len(expiry), len(day))] < time.Now().Format(day)
}
