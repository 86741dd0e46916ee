package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func TestOnlyTheBootedSystemIsAHost(t *testing.T) {
	ours, cmdline := t.TempDir(), filepath.Join(t.TempDir(), "cmdline")
	testenv.Check(t, os.Mkdir(filepath.Join(ours, deployment.Dir), 0o755))
	testenv.Check(t, os.WriteFile(filepath.Join(ours, deployment.Dir, "deployment.json"), []byte(`{"format":1,"id":2}`), 0o644))
	for _, c := range []struct{ root, cmdline, reason string }{
		{ours, "ro osupgrade.deployment=2\n", ""},
		{ours, "ro osupgrade.deployment=21", "not-a-node"},
		{ours, "ro", "not-a-node"},
		{t.TempDir(), "osupgrade.deployment=2", "not-a-node"},
		{filepath.Join(ours, "missing"), "osupgrade.deployment=2", "no-host"},
	} {
		testenv.Check(t, os.WriteFile(cmdline, []byte(c.cmdline), 0o644))
		_, err := findHost(c.root, cmdline)
		if _, reason := fault.Of(err); (err == nil) != (c.reason == "") || err != nil && string(reason) != c.reason {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAnUnreadableHostIsNeitherTakenNorDisowned(t *testing.T) {
	root, cmdline := t.TempDir(), filepath.Join(t.TempDir(), "cmdline")
	info := filepath.Join(root, deployment.Dir, "deployment.json")
	testenv.Check(t, os.MkdirAll(info, 0o755))
	testenv.Check(t, os.WriteFile(cmdline, []byte("osupgrade.deployment=2"), 0o644))
	if _, err := findHost(root, cmdline); !errors.Is(err, syscall.EISDIR) {
		t.Errorf("with an unreadable description: %v", err)
	}
	testenv.Check(t, os.Remove(info))
	testenv.Check(t, os.WriteFile(info, []byte(`{"format":2}`), 0o644))
	if _, err := findHost(root, cmdline); err != nil {
		t.Errorf("with a later release's description: %v", err)
	}
	if _, err := findHost(root, root); !errors.Is(err, syscall.EISDIR) {
		t.Errorf("with an unreadable kernel command line: %v", err)
	}
}

func TestSilenceIsNoSuccess(t *testing.T) {
	const pending = `{"answer":{"exit":6,"result":{"outcome":"waiting","reason":"reboot-pending","message":"m"}},"new":1}` + "\n"
	for said, want := range map[string]string{
		"": "no-answer", "panic: a bug\n": "no-answer", `{"answer":{}}` + "\n": "no-answer", `{"answer":{"exit":256}}`: "no-answer",
		pending + `{"answer":{"exit":0,"res`: "reboot-pending",
	} {
		var units sync.WaitGroup
		a := ask(t.Context(), Request{}, io.Discard, "u.service", serve(&units, func(_, stdout *os.File) { _, _ = stdout.WriteString(said) }))
		if a.Exit == 0 || a.Result.Reason != want {
			t.Errorf("%q is taken for %+v", said, a)
		}
		units.Wait()
	}
}

func TestAHostRefusesWhatItUnderstandsInPart(t *testing.T) {
	for line, want := range map[string]string{
		`{"format":1,"image":"os","onlyAtNight":true}`: "host-too-old", `{"format":2}`: "host-too-old", ``: "bad-request", `{"format":1`: "bad-request",
	} {
		if _, err := parseRequest(line); err == nil || Failure(err).Result.Reason != want {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestTheTerminationMessageStartsWithTheReason(t *testing.T) {
	file := filepath.Join(t.TempDir(), "termination-log")
	a := Answer{Exit: 3, Result: api.Result{Reason: "downgrade", Message: "\x1b[2J" + strings.Repeat("é", 5000)}}
	testenv.Check(t, a.Terminate(file))
	if _, err := os.Stat(file); err == nil {
		t.Fatal("it was made outside a pod")
	}
	testenv.Check(t, os.WriteFile(file, nil, 0o644))
	testenv.Check(t, a.Terminate(file))
	got, err := os.ReadFile(file)
	if err != nil || len(got) > 4096 || !utf8.Valid(got) || !bytes.HasPrefix(got, []byte("downgrade: ")) || bytes.ContainsRune(got, 0x1b) {
		t.Errorf("%d bytes, %.40q: %v", len(got), got, err)
	}
}

func FuzzWire(f *testing.F) {
	f.Add(`{"format":1,"id":"job/1","image":"os:2","stageOnly":true,"flags":{"key":["a","b"]}}`)
	f.Add("{\"log\":\"\\u001b[2J\"}\n" + `{"answer":{"exit":0,"result":{"outcome":"confirmed"}}}`)
	f.Fuzz(func(t *testing.T, input string) {
		if r, err := parseRequest(input); err == nil {
			line, _ := json.Marshal(r)
			if again, err := parseRequest(string(line)); err != nil || again.Image != r.Image || again.StageOnly != r.StageOnly {
				t.Errorf("%+v comes back as %+v: %v", r, again, err)
			}
		}
		var log strings.Builder
		if a := listen(strings.NewReader(input), &log); a != nil && byte(a.Exit) == 0 && a.Result.Outcome == "" {
			t.Errorf("success without an outcome: %+v", a)
		}
		if strings.Contains(log.String(), "\x1b") {
			t.Errorf("an escape reaches the terminal: %q", log.String())
		}
	})
}
