package cli_test

import (
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestACorruptedDownloadIsNotHeldAgainstTheImage(t *testing.T) {
	t.Parallel()
	registry := testimage.StartRegistry(t)
	proxy := registry.Proxy(t)
	registry.Push(t, "os:1", testimage.OS("1"))
	d := rig.Install(t, proxy.Host+"/os:1", api.AB, "--tls-verify=false")
	registry.Push(t, "os:2", testimage.OS("2", file{Path: "usr/large", Data: testimage.Noise(1, 1<<20)}))
	proxy.Set(testimage.OnPath("/blobs/", testimage.Corrupt(100_000)))
	d.Expect(4, "waiting/damaged-download", "upgrade", proxy.Host+"/os:2")
	if status := d.Run("status", "--json").Want(t, 0).Stdout; strings.Contains(status, "bad-digest") || strings.Contains(status, "damaged-download") {
		t.Errorf("the node remembers it:\n%s", status)
	}
	proxy.Set(nil)
	d.Expect(0, "armed/armed", "upgrade", proxy.Host+"/os:2")
}

func TestExportToStdoutGivesTheArchiveAlone(t *testing.T) {
	t.Parallel()
	image, dir := release(t, "1"), t.TempDir()
	rig.Run(t, "export", image, dir+"/file.tar").Want(t, 0, "is exported")
	testenv.Check(t, os.Symlink("/proc/self/fd/1", dir+"/stdout"))
	for flag, says := range map[string]string{"--json=false": "is exported", "--json": `"outcome": "exported"`} {
		out := rig.Run(t, "export", image, dir+"/stdout", flag)
		if out.Code != 0 || out.Stdout != read(t, dir+"/file.tar") || !strings.Contains(out.Stderr, says) {
			t.Errorf("with %s: exit %d, %d bytes, and\n%s", flag, out.Code, len(out.Stdout), out.Stderr)
		}
	}
}
