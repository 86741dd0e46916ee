package channel

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func release(flavour, version, more string) string {
	return fmt.Sprintf(`{"metadata":{"name":"%[1]s-%[2]s"},"spec":{"version":"v%[2]s","type":"Container",
		"metadata":{"upgradeImage":"registry.example/%[1]s:%[2]s"}%[3]s}}`, flavour, version, more)
}

func list(entries ...string) string { return "[" + strings.Join(entries, ",") + "]" }

const iso = `{"metadata":{"name":"iso"},"spec":{"version":"v9","type":"ISO",
	"metadata":{"uri":"registry.example/iso:9","upgradeImage":"registry.example/iso:9"}}}`

var running = Running{Image: "registry.example/kvm:1.0", Version: "1.0"}

func TestPick(t *testing.T) {
	for _, c := range []struct {
		name, list    string
		channel       config.Channel
		want, refusal string
	}{
		{name: "the newest, never an ISO", list: list(release("os", "1.10", ""), iso, release("os", "1.9", "")), want: "os:1.10"},
		{name: "a step on the way", list: list(release("os", "2.0", ""), release("os", "3.0", `,"minVersion":"v2.0"`)), want: "os:2.0"},
		{name: "a series", list: list(release("os", "1.2", ""), release("os", "2.0", "")), channel: config.Channel{Version: "1.*"}, want: "os:1.2"},
		{name: "its own flavour", list: list(release("kvm", "2", ""), release("rt", "2", ""), release("rt", "3", "")), want: "kvm:2"},
		{name: "a chosen flavour", list: list(release("kvm", "2", ""), release("rt", "2", "")), channel: config.Channel{Name: "rt-*"}, want: "rt:2"},
		{name: "a repository that moved", list: list(release("kvm", "1.0", ""), release("new", "2", "")), want: "new:2"},
		{name: "no telling", list: list(release("a", "2", ""), release("b", "2", "")), refusal: "choose with channel.name"},
		{name: "only an ISO", list: list(iso), refusal: "no release for this node: 1 of type iso"},
		{name: "a local file", list: `[{"spec":{"version":"2","metadata":{"upgradeImage":"oci:5000/x:1"}}}]`, refusal: "no registry image"},
		{name: "a web page", list: "<html>", refusal: "not a JSON list"},
	} {
		got, err := pick([]byte(c.list), c.channel, running)
		if strings.TrimPrefix(got, "registry.example/") != c.want || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %q, %v", c.name, got, err)
		}
	}
}

func TestChannelAtAURL(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, list(release("os", "2", ""))) }))
	defer server.Close()
	c := config.Config{Image: "ignored", Channel: config.Channel{URL: server.URL + "/?token=secret"}}
	if got, err := new(Reader).Tracked(t.Context(), c, image.Options{}, running); got != "registry.example/os:2" {
		t.Fatalf("got %q, %v", got, err)
	}
	server.Close()
	if _, err := new(Reader).Tracked(t.Context(), c, image.Options{}, running); !errors.Is(err, fault.Later) || strings.Contains(err.Error(), "secret") {
		t.Fatalf("with the server gone: %v", err)
	}
}

func TestChannelInAnImage(t *testing.T) {
	registry := testimage.StartRegistry(t)
	proxy := registry.Proxy(t)
	c := config.Config{Channel: config.Channel{Image: proxy.Host + "/channel:latest"}}
	var reader Reader
	for n, version := range []string{"2", "2", "3"} {
		registry.Push(t, "channel:latest", testimage.OS("1", testimage.File{Path: "channel.json", Data: list(release("os", version, ""))}))
		before := len(proxy.Requests("/blobs/"))
		if got, err := reader.Tracked(t.Context(), c, image.Options{Insecure: true}, running); got != "registry.example/os:"+version {
			t.Fatalf("got %q, %v", got, err)
		}
		if pulled, changed := len(proxy.Requests("/blobs/")) > before, n != 1; pulled != changed {
			t.Errorf("poll %d: the channel changed: %t, and was pulled: %t", n, changed, pulled)
		}
	}
}

func FuzzPick(f *testing.F) {
	f.Add(list(release("kvm", "2", ""), release("rt", "2", ""), iso))
	f.Fuzz(func(t *testing.T, list string) {
		if got, err := pick([]byte(list), config.Channel{}, running); err == nil && repository(got) == "" {
			t.Fatalf("picked %q", got)
		}
	})
}
