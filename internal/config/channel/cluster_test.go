package channel

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/handover"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func TestWithNoTrustSettingsTheClusterChoosesWithinTheTrackedRepository(t *testing.T) {
	const own, other = "image: registry.example/os:1", "registry.example/other:2"
	const accept, reject = `[{"type":"insecureAcceptAnything"}]`, `[{"type":"reject"}]`
	s := testimage.UseSettings(t)
	policy := func(name, scope string) image.Trust {
		return image.Trust{Policy: s.Write(t, name, `{"default":`+reject+`,"transports":{"docker":{"`+scope+`":`+accept+`}}}`)}
	}
	for what, c := range map[string]struct {
		own, cluster string
		trust        image.Trust
		taken        bool
	}{
		"another tag":                         {own: own, cluster: "docker://registry.example/os:2", taken: true},
		"a digest":                            {own: own, cluster: "registry.example/os@sha256:" + strings.Repeat("0", 64), taken: true},
		"another repository":                  {own: own, cluster: other},
		"a repository below it":               {own: own, cluster: "registry.example/os/below:2"},
		"another registry":                    {own: own, cluster: "registry.example:5000/os:2"},
		"a file":                              {own: own, cluster: "oci:/var/lib/kubelet/pods/image"},
		"a file, on a node that tracks one":   {own: "image: oci:/media/stick", cluster: "oci:/var/lib/kubelet/pods/image"},
		"the running one, with none tracked":  {cluster: "registry.example/running:2", taken: true},
		"another, with none tracked":          {cluster: other},
		"the running one, with a channel":     {own: "channel: {url: 'https://channel.example'}", cluster: "registry.example/running:2", taken: true},
		"another, with a channel":             {own: "channel: {url: 'https://channel.example'}", cluster: other},
		"another, with a key":                 {own: own, cluster: other, trust: image.Trust{Keys: []string{testsign.NewKey(t).Public}}, taken: true},
		"another that the policy names":       {own: own, cluster: other, trust: policy("named", "registry.example/other"), taken: true},
		"another, by a policy that takes any": {own: own, cluster: other, trust: policy("any", "")},
	} {
		source := config.Source{File: s.Write(t, "config.yaml", c.own), Handover: t.TempDir()}
		testenv.Check(t, handover.Write(source.Handover, handover.Record{Settings: []handover.Settings{{Name: "config.yaml", YAML: "image: " + c.cluster}}}))
		settings, err := config.Load(source)
		testenv.Check(t, err)
		got, err := new(Reader).Tracked(t.Context(), settings, image.Options{Trust: c.trust}, Running{Image: "registry.example/running:1"})
		if c.taken && (err != nil || got != c.cluster) || !c.taken && !errors.Is(err, fault.Refused) {
			t.Errorf("%s: got %q, %v", what, got, err)
		}
	}
}

func TestARedirectKeepsTheChannelsSecretAndItsTLS(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Referer() != "" {
			t.Errorf("the next host was told %s", r.Referer())
		}
		_, _ = w.Write([]byte("[]"))
	}))
	defer plain.Close()
	redirect := http.RedirectHandler(plain.URL, http.StatusFound)
	front, secure := httptest.NewServer(redirect), httptest.NewTLSServer(redirect)
	defer front.Close()
	defer secure.Close()
	_, err := download(t.Context(), front.URL+"/?token=secret")
	testenv.Check(t, err)

	usual := http.DefaultTransport
	defer func() { http.DefaultTransport = usual }()
	http.DefaultTransport = secure.Client().Transport
	if _, err := download(t.Context(), secure.URL); err == nil || !strings.Contains(err.Error(), "plain HTTP") {
		t.Errorf("got %v", err)
	}
}
