package hooks

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func write(t *testing.T, path, content string) Hook {
	testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testenv.Check(t, os.WriteFile(path, []byte(content), 0o755))
	return Hook{state.PreArm, path}
}

func TestTheNodesHooksReplaceTheImages(t *testing.T) {
	root := t.TempDir()
	image, node := root+"/usr/lib/osupgrade/hooks/pre-arm.d/", root+"/etc/osupgrade/hooks/pre-arm.d/"
	write(t, image+"10-replaced", "")
	write(t, image+"20-off", "")
	want := []Hook{write(t, node+"05-own", ""), write(t, node+"10-replaced", ""), write(t, image+"30-kept", "")}
	testenv.Check(t, os.Symlink("/dev/null", node+"20-off"))
	if got, err := Find(root, state.PreArm); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	write(t, root+"/etc/osupgrade/hooks/first-boot.d", "a file in the directory's place")
	if _, err := Find(root, state.FirstBoot); err == nil {
		t.Error("a directory that cannot be read passed for an empty one")
	}
}

func TestAFailureSaysWhyAndHasTheLastLines(t *testing.T) {
	upgrade := state.Upgrade{To: state.End{Version: "$(exit 9)\x00"}}
	for script, want := range map[string]string{
		"#!/bin/sh\nseq 100; printf '\\033[2J' >&2; exit 3":                     "exit status 3\n92\n93\n94\n95\n96\n97\n98\n99\n100\n\\x1b[2J",
		"#!/bin/sh\necho \"$OSUPGRADE_TO_VERSION $OSUPGRADE_NO_ADOPT.\"; false": "\n$(exit 9)\\x00 .",
		"true":             "a script needs a #! line",
		"#!/bin/sh\r\n:\r": "CRLF line ends",
	} {
		err := write(t, t.TempDir()+"/hook", script).Run(t.Context(), upgrade, time.Now().Add(time.Hour))
		if _, ok := errors.AsType[*Failure](err); !ok || !strings.HasSuffix(strings.TrimSpace(err.Error()+"\n"+fault.Output(err)), want) {
			t.Errorf("%q gave %v", script, err)
		}
	}
}

func TestAHookThatHangsFailsAndOneThatIsStoppedDoesNot(t *testing.T) {
	h := write(t, t.TempDir()+"/hook", "#!/bin/sh\nsleep 1000 & wait")
	err := h.Run(t.Context(), state.Upgrade{}, time.Now().Add(200*time.Millisecond))
	if _, ok := errors.AsType[*Failure](err); !ok || !strings.Contains(err.Error(), "health.timeout") {
		t.Errorf("at its limit it gave %v", err)
	}
	ctx, stop := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer stop()
	if err := h.Run(ctx, state.Upgrade{}, time.Now().Add(time.Hour)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("stopped, it gave %v", err)
	}
}

func FuzzOutput(f *testing.F) {
	f.Add("one\r\n\ntwo", uint16(3))
	f.Add(strings.Repeat("x", 3*maxLine)+"\ny", uint16(5000))
	f.Fuzz(func(t *testing.T, printed string, piece uint16) {
		logged := func(size int) (lines []string) {
			o := output{log: func(line string) { lines = append(lines, line) }}
			for p := range slices.Chunk([]byte(printed), size) {
				_, _ = o.Write(p)
			}
			if kept := o.end(); len([]rune(kept)) > 2000 || strings.ContainsAny(kept, "\x1b\r") {
				t.Errorf("it kept %q", kept)
			}
			return lines
		}
		if whole, pieces := logged(len(printed)+1), logged(int(piece)+1); !slices.Equal(whole, pieces) {
			t.Errorf("at once it logged %q, and in pieces %q", whole, pieces)
		}
	})
}
