package flow_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

func writeBelow(t *testing.T, dir, name, content string) {
	name = filepath.Join(dir, name)
	testenv.Check(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(content), 0o600)))
}

// rescueWarning is what doctor says of the rescue copy.
func (n accountNode) rescueWarning() string {
	findings, err := n.Node.Doctor(n.t.Context())
	testenv.Check(n.t, err)
	for _, f := range findings {
		if f.Check == "rescue-copy" {
			return f.Message
		}
	}
	return ""
}

// loseData refreshes the rescue copy, and boots from it.
func (n accountNode) loseData() {
	_, err := n.Node.Tend(n.t.Context())
	testenv.Check(n.t, errors.Join(err, os.RemoveAll(string(n.data)+"/deployments"), os.RemoveAll(n.data.State(""))))
	n.Boot()
}

func TestTheRescueCopyHasEveryLogin(t *testing.T) {
	n := newAccountNode(t, withUsers()...)
	for i := range 40 {
		writeBelow(t, n.data.State(""), fmt.Sprintf("home/user%d/.ssh/authorized_keys", i), fmt.Sprint("key of ", i))
	}
	if warning := n.rescueWarning(); warning != "" {
		t.Errorf("doctor says: %s", warning)
	}
	// 3 MB of small files, in a directory that the node needs too.
	for i := range 300 {
		writeBelow(t, n.Etc(), fmt.Sprint("containers/certs.d/", i), testimage.Noise(uint64(i), 10_000))
	}
	adminKeys := testimage.Noise(1000, 20_000)
	writeBelow(t, n.Etc(), "ssh/authorized_keys/admin", adminKeys)
	writeBelow(t, n.Etc(), "systemd/network/lan.network", "mine")
	writeBelow(t, n.data.State(""), "home/a-hoarder/.ssh/authorized_keys", strings.Repeat("#", 3<<20))
	writeBelow(t, n.data.State(""), "srv/git/.ssh/authorized_keys", "key")
	n.tool("useradd", "-M", "-l", "-d", "/srv/git", "git")
	warning := n.rescueWarning()
	for _, name := range []string{"/srv/git/.ssh/authorized_keys", "/home/a-hoarder/.ssh/authorized_keys", "/etc/containers/certs.d/", "more"} {
		if !strings.Contains(warning, name) {
			t.Errorf("doctor does not name %s: %q", name, warning)
		}
	}

	n.loseData()
	for i := range 40 {
		if got, err := os.ReadFile(n.data.State(fmt.Sprintf("home/user%d/.ssh/authorized_keys", i))); string(got) != fmt.Sprint("key of ", i) {
			t.Errorf("user %d has %q, %v", i, got, err)
		}
	}
	n.wantLines("passwd", "git:")
	if n.read("ssh/authorized_keys/admin") != adminKeys || n.read("systemd/network/lan.network") != "mine" {
		t.Error("the keys or the network settings differ")
	}
}

func TestTrustSettingsThatDoNotFitAreNotAbsent(t *testing.T) {
	n := newAccountNode(t, withUsers()...)
	writeBelow(t, n.Etc(), "containers/policy.json", testimage.Noise(1, 3<<20))
	n.loseData()
	n.wantLines("osupgrade/config.d/zz-settings-lost.yaml", "trust:")
}
