package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// dpkgStatus takes pairs of name and version.
func dpkgStatus(pairs ...string) file {
	status := file{Path: "var/lib/dpkg/status"}
	for pair := range slices.Chunk(pairs, 2) {
		status.Data += fmt.Sprintf("Package: %s\nStatus: install ok installed\nArchitecture: all\nVersion: %s\n\n", pair[0], pair[1])
	}
	return status
}

func diffOf(t *testing.T, d *rig.Disk, args ...string) api.Diff {
	t.Helper()
	return rig.Decode[api.Diff](t, d.Run(append([]string{"diff", "--json"}, args...)...).Want(t, 0))
}

func TestDiffGivesOneAnswerForDeploymentsAndImages(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		passwd := func(id int) file {
			return file{Path: "etc/passwd", Data: fmt.Sprintf("root:x:0:0:root:/root:/bin/sh\napp:x:%d:0::/:\n", id)}
		}
		v1 := release(t, "1", dpkgStatus("bash", "5.2-1", "nano", "7", "zlib", "1.3"), passwd(900), file{Path: "usr/bin/nano"}, file{Path: "usr/key", Data: "k"})
		// The node gives its own ids to this one's files, which is no difference between the images.
		v2 := testimage.OS("2", dpkgStatus("bash", "5.2-1+deb12u1", "\x1b[2Jvim", "9", "zlib", "1.3~rc1"), passwd(901),
			file{Path: "usr/app", UID: 901}, file{Path: "usr/key", Data: "k", Mode: 0o600},
			file{Path: "usr/lib/bootc/kargs.d/a.toml", Data: `kargs = ["quiet"]`}).With(testimage.DebianKernel(runtime.GOARCH, "6.1.0-2-test")...).Layout(t)
		d := rig.Install(t, v1, layout, "--kernel-arg", "console=ttyS0")
		d.Run("diff").Want(t, 0, "both sides are 1 (deployment 1)")
		before := diffOf(t, d, v2, "--files")
		d.Expect(0, "staged/staged", "upgrade", v2, "--stage-only")

		const summary = "kernel 6.1.0-1-test -> 6.1.0-2-test; kernel arguments changed; 1 package upgraded, 1 downgraded, 1 added, 1 removed"
		if got := d.Status().Find(2).Summary; got != summary || before.Summary != summary {
			t.Errorf("status says %q, and diff %q", got, before.Summary)
		}
		d.Run("status").Want(t, 0, summary)
		shown := d.Run("diff", "--files").Want(t, 0, "Arguments: +quiet", "upgraded bash 5.2-1 -> 5.2-1+deb12u1", "downgraded zlib 1.3 -> 1.3~rc1",
			`added \x1b[2Jvim 9`, "removed nano 7", "removed /usr/bin/nano", "changed /usr/key (mode)", "changed /usr/lib/os-release (content)", "added /usr/app")
		if strings.Contains(shown.Stdout, "\x1b") || strings.Contains(shown.Stdout, "osupgrade") {
			t.Errorf("it printed %q", shown.Stdout)
		}
		for _, sides := range [][]string{nil, {"1"}, {"2"}, {"1", "2"}, {v1, "2"}, {"1", v2}, {v1, v2}} {
			got := diffOf(t, d, append(sides, "--files")...)
			if got.Summary != summary || !slices.Equal(got.Packages, before.Packages) || !slices.Equal(got.Files, before.Files) {
				t.Errorf("%q gave %+v, want %+v", sides, got, before)
			}
		}
		if same := diffOf(t, d, "2", v2, "--files"); len(same.Files) > 0 || same.Summary != "no package changed" {
			t.Errorf("a deployment differs from its image: %+v", same)
		}
		if back := diffOf(t, d, "2", "1"); back.Files != nil || !slices.Contains(back.RemovedKernelArgs, "quiet") || len(back.AddedKernelArgs) > 0 {
			t.Errorf("backwards, it gave %+v", back)
		}
		d.Expect(2, "error/no-such-deployment", "diff", "9")
		d.Expect(2, "error/no-such-deployment", "diff", v1, strings.Repeat("9", 30))
		d.Expect(2, "error/usage", "diff", "--local", "1")
		d.Root(2, func(root string) { testenv.Check(t, os.RemoveAll(root+"/.osupgrade/index/layers")) })
		d.Expect(1, "error/damaged", "diff", "--files")
	})
}

func TestDiffOfTwoImagesNeedsNoNodeAndFetchesOnce(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	registry := testimage.StartRegistry(t)
	proxy := registry.Proxy(t)
	registry.Push(t, "os:1", testimage.OS("1"))
	registry.Push(t, "os:2", testimage.OS("2", file{Path: "usr/big", Data: testimage.Noise(1, 1<<20)}, dpkgStatus("bash", "5")))
	home, err := os.MkdirTemp("", "nobody-")
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, os.RemoveAll(home)) })
	program := filepath.Join(home, "osupgrade")
	testenv.Run(t, "cp", testenv.Binary(t), program)
	testenv.Check(t, os.Chown(home, 65534, 65534))

	cmd := exec.Command(program, "diff", proxy.Host+"/os:1", proxy.Host+"/os:2", "--tls-verify=false")
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "TMPDIR=" + home, "XDG_RUNTIME_DIR=" + home}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	rig.Capture(t, cmd).Want(t, 0, "not compared: 1 has no database", "1 file changed, 3 added", "added /usr/big")
	if sent := proxy.Sent(); sent > 3<<19 {
		t.Errorf("it fetched %d bytes", sent)
	}
	if left := names(t, home); len(left) != 1 {
		t.Errorf("it left %q", left)
	}
}
