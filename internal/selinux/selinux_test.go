package selinux

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// policyOf takes lines in which a bare type stands for a whole label.
func policyOf(t *testing.T, contexts, aliases string) *Policy {
	t.Helper()
	contexts = regexp.MustCompile(`\w+_t\b`).ReplaceAllString(contexts, "u:r:$0:s0")
	p, err := Source{Contexts: []string{contexts}, Aliases: []string{"", aliases}, Customizable: "container_file_t\n"}.Parse()
	testenv.Check(t, err)
	return p
}

// treeOf makes files, and the directories that lead to them.
func treeOf(t *testing.T, paths ...string) string {
	testenv.NeedRoot(t)
	root := t.TempDir()
	for _, name := range paths {
		testenv.Check(t, os.MkdirAll(root+path.Dir(name), 0o755))
		testenv.Check(t, os.WriteFile(root+name, nil, 0o644))
	}
	return root
}

func typesIn(t *testing.T, root string) map[string]string {
	types := map[string]string{}
	testenv.Check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, _ error) error {
		label, err := file{name: root + "/" + name}.label()
		types[path.Clean("/"+name)] = typeOf(label)
		return err
	}))
	return types
}

func wantTypes(t *testing.T, root string, want map[string]string) {
	t.Helper()
	got := typesIn(t, root)
	for name, kind := range want {
		if got[name] != kind {
			t.Errorf("%s is %q, and should be %q", name, got[name], kind)
		}
	}
}

func TestAConfigAsPeopleSaveIt(t *testing.T) {
	for _, content := range []string{
		"SELINUX=enforcing\nSELINUXTYPE=mls\n", "\ufeffSELINUX=Enforcing\r\n\r\nSELINUXTYPE=mls\r\n", "# SELINUX=disabled\n SELINUX = \"enforcing\"\nselinuxtype='mls'",
	} {
		tree := fstest.MapFS{
			"etc/selinux/config":                           {Data: []byte(content)},
			"etc/selinux/mls/contexts/files/file_contexts": {Data: []byte("\ufeff/.*\tu:r:default_t:s0\r\n")},
		}
		config, err := ReadConfig(func(name string) (fs.File, error) { return tree.Open(name[1:]) })
		testenv.Check(t, err)
		source, err := config.Source()
		testenv.Check(t, err)
		policy, err := source.Parse()
		testenv.Check(t, err)
		if got := policy.lookup("/a", unix.S_IFREG).label; !config.Enforcing || got != "u:r:default_t:s0" {
			t.Errorf("%q: enforcing is %v, and the label %q", content, config.Enforcing, got)
		}
	}
}

func TestWhatCannotBeFollowedIsNamed(t *testing.T) {
	for _, line := range []string{"/a", "/a -x u:r:a_t", "/a a_t", `/a/(?!b).* u:r:a_t`, "/a( u:r:a_t"} {
		policy, err := Source{Contexts: []string{line}}.Parse()
		if err == nil {
			err = policy.Check()
		}
		if err == nil || !strings.Contains(err.Error(), line) {
			t.Errorf("%s: %v", line, err)
		}
	}
	_, err := Config{open: func(string) (fs.File, error) { return nil, fs.ErrNotExist }}.Source()
	if !errors.Is(err, ErrNoPolicy) {
		t.Error(err)
	}
}

func TestLabelsThatTheKernelDoesNotKnowAreLeftForLater(t *testing.T) {
	root, policy := treeOf(t, "/usr/old", "/usr/new"), policyOf(t, "/.* usr_t\n/usr/new new_t", "")
	complete, err := policy.labelTree(t.Context(), Tree{Root: root}, func(label string) bool { return typeOf(label) != "new_t" })
	if err != nil || complete {
		t.Fatalf("complete is %v: %v", complete, err)
	}
	wantTypes(t, root, map[string]string{"/usr/old": "usr_t", "/usr/new": ""})
}

func TestAHardLinkTakesTheLabelOfTheNameThatCounts(t *testing.T) {
	root := treeOf(t, "/boot/vmlinuz", "/own/other")
	testenv.Check(t, os.Link(root+"/boot/vmlinuz", root+"/own/vmlinuz"))
	_, err := policyOf(t, "/.* root_t\n/boot/.* boot_t\n/own/.* own_t\n/bin/x bin_t", "").
		LabelTree(t.Context(), Tree{Root: root, Secondary: []string{"/own"}, As: map[string]string{"/own/other": "/bin/x"}})
	testenv.Check(t, err)
	wantTypes(t, root, map[string]string{"/own/vmlinuz": "boot_t", "/own/other": "bin_t"})
}

func TestAUsersOwnLabelsStay(t *testing.T) {
	root := treeOf(t, "/var/db/chosen", "/var/db/volume", "/var/db/plain", "/var/web/chosen")
	place, before := Place{root + "/var", "/var"}, policyOf(t, "/.* var_t", "")
	testenv.Check(t, before.Reset(t.Context(), place))
	for name, kind := range map[string]string{"/var/db/volume": "container_file_t", "/var/web/chosen": "httpd_t"} {
		testenv.Check(t, file{name: root + name}.setLabel("u:r:"+kind+":s0"))
	}
	testenv.Check(t, os.WriteFile(root+"/var/web/new", nil, 0o644))
	after := policyOf(t, "/.* var_t\n/var/db(/.*)? db_t", "")
	testenv.Check(t, after.Follow(t.Context(), []*Policy{before}, place))
	wantTypes(t, root, map[string]string{"/var/db/plain": "db_t", "/var/db/volume": "container_file_t", "/var/web/chosen": "httpd_t", "/var/web/new": ""})
	testenv.Check(t, after.Fill(t.Context(), place, nil))
	wantTypes(t, root, map[string]string{"/var/web/chosen": "httpd_t", "/var/web/new": "var_t"})

	if c := newChange(before, after); !c.reaches("/var") || !c.reaches("/var/db/a") || c.reaches("/var/web") || c.reaches("/var/dbx") {
		t.Error("the walk would go elsewhere than to /var/db")
	}
}

// Follow skips directories, and must end with the labels that a walk of everything gives.
func TestFollowingAChangeEqualsLabellingAfresh(t *testing.T) {
	var paths []string
	for i := range 27 {
		paths = append(paths, fmt.Sprintf("/%c/%c/%c", 'a'+i/9, 'a'+i/3%3, 'a'+i%3))
	}
	root, r := treeOf(t, paths...), rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	some := func(parts ...string) (text string) {
		for range 1 + r.IntN(3) {
			text += "/" + pick(parts...)
		}
		return text
	}
	change := func(list []string, item string) []string {
		if len(list) > 0 && r.IntN(2) == 0 {
			i := r.IntN(len(list))
			moved := list[i]
			list, item = slices.Delete(list, i, i+1), pick(item, moved)
		}
		return slices.Insert(list, r.IntN(len(list)+1), item)
	}
	var rules, aliases []string
	place, before := Place{root, "/"}, policyOf(t, "/.* root_t", "")
	testenv.Check(t, before.Reset(t.Context(), place))
	for round := range 600 {
		if round%40 == 0 {
			rules, aliases = nil, nil
		} else if r.IntN(6) == 0 {
			aliases = change(aliases, some("a", "b", "c")+" "+some("a", "b", "c"))
		} else {
			rules = change(rules, some("a", "b", "c", "[ab]", "(a|c)", "[^/]+", "b?", ".*")+pick("", "(/.*)?", "/.*")+pick(" ", " -- ", " -d ")+fmt.Sprint("r", round, "_t"))
		}
		after := policyOf(t, "/.* root_t\n"+strings.Join(rules, "\n"), strings.Join(aliases, "\n"))
		testenv.Check(t, after.Follow(t.Context(), []*Policy{before}, place))
		followed := typesIn(t, root)
		testenv.Check(t, after.Reset(t.Context(), place))
		if !maps.Equal(followed, typesIn(t, root)) {
			t.Fatalf("round %d, with the rules %q and the aliases %q", round, rules, aliases)
		}
		before = after
	}
}

// FuzzPattern holds the shortcuts against the plain regular expression.
func FuzzPattern(f *testing.F) {
	for _, seed := range [][2]string{{`/usr/lib(64)?/.*\.so`, "/usr/lib/a.so"}, {"/a|/b", "/b"}, {"/ab*/c", "/a/c"}, {`/a\d[)|]x{0}`, "/a1|"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, text, name string) {
		p, name := newPattern(latin1(text)), latin1(name)
		plain, err := regexp.Compile(p.source)
		want := err == nil && plain.MatchString(name)
		if p.matches(name) != want || want && !p.mayMatchFrom(name[:strings.LastIndex(name, "/")+1]) {
			t.Errorf("%q against %q should give %v", text, name, want)
		}
	})
}
