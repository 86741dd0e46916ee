package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestTabCompletes(t *testing.T) {
	t.Parallel()
	// The last line tells the shell what else to offer.
	const files, nothing, dirs = ":0", ":4", ":16"
	for typed, want := range map[string]string{
		"":                   "rollback status upgrade",
		"fleet ":             "resume status " + nothing,
		"--json ":            "rollback status upgrade",
		"upgrade --stage":    "--stage-only " + nothing,
		"upgrade --reboot ":  nothing,
		"upgrade --workers ": nothing,
		"install --layout ":  "ab snapshot " + nothing,
		"inspect --arch ":    "amd64 arm64 " + nothing,
		"install --etc ":     dirs,
		"status --disk ":     files,
		"status --key ":      files,
		"export os:1 ":       files,
	} {
		t.Run(typed, func(t *testing.T) {
			rig.Run(t, append([]string{"__completeNoDesc"}, strings.Split(typed, " ")...)...).Want(t, 0, want)
		})
	}
	rig.Run(t, "__complete", "").Want(t, 0, "doctor")
	rig.Run(t, "upgrade", "").Want(t, 2, "an argument is empty")
}

// tabInBash types a line into an interactive bash, presses Tab twice, and gives the words
// that the line then has, and all that the terminal showed.
func tabInBash(t *testing.T, dir, line string) (words []string, shown string) {
	t.Helper()
	const library = "/usr/share/bash-completion/bash_completion"
	if _, err := os.Stat(library); err != nil {
		testenv.Missing(t, "bash-completion")
	}
	// Ctrl-A goes to the start of the line, to make it the arguments of a function.
	keys := ". " + library + `; . <(osupgrade completion bash); words() { printf '%s\n' "$@" >words; }` + "\n" + line + "\t\t\x01words \n"
	cmd := exec.Command("bash", "--norc", "--noprofile", "-i")
	cmd.Dir, cmd.Stdin, cmd.SysProcAttr = dir, strings.NewReader(keys), &syscall.SysProcAttr{Setsid: true}
	cmd.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "HOME=" + dir, "INPUTRC=/dev/null", "TERM=dumb", "COLUMNS=200"}
	shown = rig.Capture(t, cmd).Want(t, 0).Stderr
	return strings.Split(strings.TrimSpace(read(t, dir+"/words")), "\n"), shown
}

func TestTabCompletesInARealBash(t *testing.T) {
	t.Parallel()
	const odd = "/etc/odd $(touch ran) 'name'"
	etc := func(version string) []file {
		return []file{shipped, {Path: "etc/held", Data: version}, {Path: odd[1:], Data: version}, {Path: "etc/esc\x1b[2J", Data: version}, {Path: "etc/mine"}}
	}
	d := rig.Install(t, release(t, "1", etc("1")...), api.Snapshots)
	for _, name := range []string{"/etc/held", odd, "/etc/esc\x1b[2J", "/etc/mine"} {
		d.Write(partition.Data, "deployments/1"+name, "edited")
	}
	d.Advance(release(t, "2", etc("2")...))
	d.Want(0, "upgrade", release(t, "3$(touch ran)", shipped), "--stage-only")
	dir := filepath.Dir(d.Path)
	testenv.Check(t, os.Symlink(testenv.Binary(t), dir+"/osupgrade"))

	for line, want := range map[string]string{
		"rollb":                             "rollback",
		"install --layout s":                "snapshot",
		"status --disk disk.":               "disk.img",
		"repair --disk disk.img --boot 3":   "3",
		"restore --disk disk.img /etc/h":    "/etc/held",
		"restore --disk disk.img /etc/m":    "/etc/mine",
		"restore --disk disk.img /etc/o":    odd,
		"restore --disk disk.img /etc/e":    "/etc/e",
		"restore --disk /nonexistent /etc/": "/etc/",
	} {
		if words, shown := tabInBash(t, dir, "osupgrade "+line); !slices.Contains(words[len(strings.Fields(line)):], want) || strings.Contains(shown, "\x1b") {
			t.Errorf("%q became %q, want %q in it\n%s", line, words, want, shown)
		}
	}
	for line, want := range map[string]struct{ offered, not string }{
		"rollback --disk disk.img --to ": {"(2, good)", "staged"},
		"verify --disk disk.img ":        {"(3$(touch ran), staged)", "disk.img  "},
		"diff --disk disk.img 2 ":        {"(1, good)", "(2, good)"},
		"restore --disk disk.img /etc/":  {"/etc/held", "/etc/mine"},
	} {
		if _, shown := tabInBash(t, dir, "osupgrade "+line); !strings.Contains(shown, want.offered) || strings.Contains(shown, want.not) {
			t.Errorf("%q: want %+v, got\n%s", line, want, shown)
		}
	}
	if slices.Contains(names(t, dir), "ran") {
		t.Error("bash ran a name")
	}
}
