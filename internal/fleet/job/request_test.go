package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestWhereTheImageAndTheIdentityComeFrom(t *testing.T) {
	const (
		repo    = "registry.example:5000/os"
		version = "SYSTEM_UPGRADE_PLAN_LATEST_VERSION=1.5 "
		plan    = version + "SYSTEM_UPGRADE_PLAN_NAME=os SYSTEM_UPGRADE_PLAN_LATEST_HASH=abc "
	)
	pinned := repo + "@sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		given         Request
		env           string
		id, image, at string
	}{
		{given: Request{Image: repo + ":2"}, image: repo + ":2"},
		{given: Request{Image: repo + ":2"}, env: plan + "METADATA_UPGRADEIMAGE=other:3", id: "plan/os/abc", image: repo + ":2"},
		{given: Request{Image: repo}, env: plan, id: "plan/os/abc", image: repo + ":1.5"},
		{given: Request{Image: pinned}, env: version, image: pinned},
		{given: Request{Image: "oci-archive:/var/os.tar"}, env: version, image: "oci-archive:/var/os.tar"},
		{env: plan + "METADATA_UPGRADEIMAGE=" + repo + ":2", id: "plan/os/abc", image: repo + ":2"},
		{env: version + "METADATA_URI=" + repo + ":iso", image: repo + ":iso"},
		{env: "SYSTEM_UPGRADE_PLAN_LATEST_VERSION=" + repo + ":2", image: repo + ":2"},
		{env: plan + "OSUPGRADE_JOB_UID=u", id: "plan/os/abc", at: "1.5"},
		{env: version + "SYSTEM_UPGRADE_PLAN_NAME=os", id: "plan/os/1.5", at: "1.5"},
		{given: Request{Image: repo}, env: "OSUPGRADE_JOB_UID=u", id: "job/u", image: repo},
		{given: Request{ID: "mine"}, env: plan, id: "mine", at: "1.5"},
	} {
		env := map[string]string{}
		for pair := range strings.FieldsSeq(c.env) {
			name, value, _ := strings.Cut(pair, "=")
			env[name] = value
		}
		r, err := ReadEnvironment(func(name string) string { return env[name] }).Complete(c.given)
		if err != nil || r.ID != c.id || r.Image != c.image || r.Tag != c.at {
			t.Errorf("%+v gives %+v, %v", c, r, err)
		}
	}
	for _, r := range []Request{{}, {Image: strings.Repeat("x", maxName+1)}} {
		if _, err := (Environment{}).Complete(r); !errors.Is(err, fault.Usage) {
			t.Errorf("%.20q is accepted: %v", r.Image, err)
		}
	}
}

func TestAVersionAloneNeedsATrackedRepository(t *testing.T) {
	for tracked, want := range map[string]string{
		"registry.example/os:stable":                                     "registry.example/os:2",
		"docker://localhost:5000/os:1@sha256:" + strings.Repeat("a", 64): "localhost:5000/os:2",
		"oci:/var/os:1": "", "oci-archive:os.tar": "", "": "",
	} {
		if got, err := retag(tracked, "2"); got != want || (want == "") != errors.Is(err, fault.Usage) {
			t.Errorf("%q gives %q, %v", tracked, got, err)
		}
	}
}

func TestMemoryIsCappedAndKeepsWhatALaterReleaseWrote(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, memoryFile)
	testenv.Check(t, os.WriteFile(file, []byte(`{"format":1,"top":1,"requests":[{"id":"kept","resolved":"x","inner":2}]}`), 0o644))
	m, err := loadMemory(dir)
	testenv.Check(t, err)
	for i := range 2 * maxRequests {
		testenv.Check(t, m.keep(entry{ID: fmt.Sprint(i), Resolved: "y"}))
		testenv.Check(t, m.keep(m.recall(Request{ID: "kept"})))
	}
	m, err = loadMemory(dir)
	testenv.Check(t, err)
	if len(m.Requests) != maxRequests || m.recall(Request{ID: "0"}).Resolved != "" || m.Rest["top"] == nil || m.recall(Request{ID: "kept"}).Rest["inner"] == nil {
		t.Errorf("the memory is %+v", m)
	}
	testenv.Check(t, os.WriteFile(file, []byte(`{"format":2}`), 0o644))
	if _, err := loadMemory(dir); err == nil {
		t.Error("a newer format would be overwritten")
	}
}

func TestASecretOfThePodReachesTheHost(t *testing.T) {
	secret, host := t.TempDir(), t.TempDir()
	testenv.Check(t, os.WriteFile(secret+"/.dockerconfigjson", []byte("login"), 0o600))
	r, err := Environment{}.Complete(Request{Image: "os:2", Flags: map[string][]string{"authfile": {secret}, "key": {"/on/the/host.pub"}}})
	testenv.Check(t, err)
	testenv.Check(t, os.RemoveAll(secret))
	testenv.Check(t, r.UnpackFiles(host))
	path := r.Flags["authfile"][0]
	if got, _ := os.ReadFile(path); string(got) != "login" || !strings.HasPrefix(path, host) || r.Flags["key"][0] != "/on/the/host.pub" {
		t.Errorf("the host has %q for %q", got, r.Flags)
	}
}
