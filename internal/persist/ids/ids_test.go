package ids

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// mapped gives the files as a node with those accounts gets them.
func mapped(files []accountFile, now, ever Table) (out []accountFile) {
	image := tableOf(files)
	m := Plan(image, now, ever)
	for _, f := range files {
		out = append(out, accountFile{f.path, m.rewrite(f, image)})
	}
	return out
}

func TestAccountsGetTheNodesNumbers(t *testing.T) {
	now := Table{
		Users:  Numbers{"root": 0, "sshd": 100, "me": 1000, "lib": 300, "declared": 301},
		Groups: Numbers{"root": 0, "kvm": 104, "nogroup": 65534, "declared": 302},
	}
	ever := Table{Users: Numbers{"former": 500, "back": 501}}.With(now)
	for name, tc := range map[string]struct{ path, image, want string }{
		"a known name":           {"etc/passwd", "sshd:x:990:0::/:\n", "sshd:x:100:0::/:\n"},
		"a free number":          {"etc/passwd", "new:x:990:0::/:\n", "new:x:990:0::/:\n"},
		"a person's number":      {"etc/passwd", "app:x:1000:0::/:\n", "app:x:1001:0::/:\n"},
		"a freed number":         {"etc/passwd", "new:x:500:0::/:\n", "new:x:799:0::/:\n"},
		"an account that's back": {"etc/passwd", "back:x:7:0::/:\n", "back:x:501:0::/:\n"},
		"a second name":          {"etc/passwd", "a:x:990:0::/:\nsshd:x:990:0::/:\ntoor:x:0:0::/:", "a:x:100:0::/:\nsshd:x:100:0::/:\ntoor:x:0:0::/:"},
		"nobody's group":         {"etc/group", "nobody:x:65534:\nkvm:x:992:me\r\n# note\n", "nobody:x:65534:\nkvm:x:104:me\r\n# note\n"},
		"a short line":           {"etc/group", "kvm:x:992\r\n", "kvm:x:104\r\n"},
		"below usr":              {"usr/lib/passwd", "lib:x:5:0::/:\n", "lib:x:300:0::/:\n"},
		"declared":               {"usr/lib/sysusers.d/a.conf", "u declared 9 \"A B\" /var/d\n", "g declared 302\nu declared 301 \"A B\" /var/d\n"},
		"declared with a group":  {"usr/lib/sysusers.d/a.conf", "g kvm 36\nu! lib 9:36 -\nm lib kvm\n", "g kvm 104\nu! lib 300:104 -\nm lib kvm\n"},
		"declared with no id":    {"usr/lib/sysusers.d/a.conf", "u back -:root\nu sshd -:root\nu x /usr/bin/x\n", "u back 501:root\nu sshd -:root\nu x /usr/bin/x\n"},
	} {
		if got := mapped([]accountFile{{tc.path, tc.image}}, now, ever)[0].text; got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestNoNumberEverChangesHands(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		var now, ever Table
		owners := map[uint32]string{}
		for range 10 {
			var passwd strings.Builder
			numbers := r.Perm(8)
			for i, name := range r.Perm(8)[:r.IntN(8)] {
				fmt.Fprintf(&passwd, "user%d:x:%d:0::/:\n", name, 796+numbers[i])
			}
			now = tableOf(mapped([]accountFile{{"etc/passwd", passwd.String()}}, now, ever))
			for name, id := range now.Users {
				if was, known := ever.Users[name]; known && was != id || owners[id] != "" && owners[id] != name {
					t.Fatalf("seed %d: %s has %d, after %v", seed, name, id, ever.Users)
				}
				owners[id] = name
			}
			if ever = ever.With(now); !Plan(now, now, ever).Empty() {
				t.Fatalf("seed %d: a mapped image needs mapping again", seed)
			}
		}
	}
}

var swapped = Plan(Table{Numbers{"a": 5}, Numbers{"a": 5}}, Table{}, Table{Numbers{"a": 6}, Numbers{"a": 7}})

func TestNumbersInSettingsFollowTheAccounts(t *testing.T) {
	for text, want := range map[string]string{
		"d /run/5 0755 5 5 5d 5\r\n":                         "d /run/5 0755 6 7 5d 5\r\n",
		`d "/run/a 5 5" - :5 "5"`:                            `d "/run/a 5 5" - :6 "7"`,
		"d /run/a\\ b - a5 55\n\n  # d /run - 5 5\nd /short": "d /run/a\\ b - a5 55\n\n  # d /run - 5 5\nd /short",
		"a+ /run - - - - u:5:r,d:group:5:rw,user:a:r,m::r":   "a+ /run - - - - u:6:r,d:group:7:rw,user:a:r,m::r",
		"f /run/a - - - - u:5:r":                             "f /run/a - - - - u:5:r",
	} {
		if got := swapped.rewriteTmpfiles(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
	for text, want := range map[string]string{
		"User = 5\r\nSupplementaryGroups=a 5 55\n#Group=5\nNice=5\n": "User = 6\r\nSupplementaryGroups=a 7 55\n#Group=5\nNice=5\n",
		"User=5\nRootImage=/a.raw\n":                                 "User=5\nRootImage=/a.raw\n",
	} {
		if got := swapped.rewriteUnit(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func FuzzRewriteSettings(f *testing.F) {
	f.Add("a+ '/run/a b' - :5 5 - u:5:r\nUser=5\n\v\n")
	f.Fuzz(func(t *testing.T, text string) {
		if got := (Map{}).rewriteUnit((Map{}).rewriteTmpfiles(text)); got != text {
			t.Errorf("with no account mapped, %q became %q", text, got)
		}
		if got := swapped.rewriteUnit(swapped.rewriteTmpfiles(text)); digits.ReplaceAllString(got, "0") != digits.ReplaceAllString(text, "0") {
			t.Errorf("%q became %q", text, got)
		}
	})
}

func FuzzRewrite(f *testing.F) {
	f.Add("a:x:5:5::/:\n", "a:x:5:\n", "u a 5:5 -\ng b -\nu c\n")
	f.Fuzz(func(t *testing.T, passwd, group, sysusers string) {
		files := []accountFile{{"etc/passwd", passwd}, {"etc/group", group}, {"etc/sysusers.d/a.conf", sysusers}}
		for i, got := range mapped(files, Table{}, Table{}) {
			if got != files[i] {
				t.Errorf("on a node with no accounts, %q became %q", files[i].text, got.text)
			}
		}
		node := Table{Numbers{"a": 6}, Numbers{"b": 5}}
		if got := mapped(files, node, node); strings.Count(got[0].text, "\n") != strings.Count(passwd, "\n") {
			t.Errorf("%q became %q", passwd, got[0].text)
		}
	})
}
