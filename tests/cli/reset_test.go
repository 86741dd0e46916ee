package cli_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/reset"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestResetListsWhatGoesAndNeedsYes(t *testing.T) {
	t.Parallel()
	v2 := release(t, "2", shipped)
	d := rig.Install(t, release(t, "1"), api.AB, "--etc", tree(t, "ssh/authorized_keys/root", "key"))
	for name, content := range map[string]string{
		"deployments/1/etc/mine\x1b[2J": "", "deployments/1/etc/pki/auth.json": "{}", "deployments/1/etc/osupgrade/config.yaml": "authFile: /etc/pki/auth.json\n",
		"state/var/lib/app/a": "12345", "state/var/lib/app/deep/b": "678", "state/var/lib/db/rows": "1",
	} {
		d.Write(partition.Data, name, content)
	}
	shown := d.Run("reset", "--keep", "/var/lib/db").Want(t, 2, "DELETES: /var/lib/app: 2 files, 8 B", "Keeps: /var/lib/db: 1 files", `Reverts: /etc/mine\x1b[2J`, "add --yes")
	if plan := d.Expect(2, "error/not-approved", "reset").Plan; plan == nil || len(plan.Warnings) > 0 || strings.Contains(shown.Stdout, "\x1b") {
		t.Errorf("the plan is %+v, and was shown as %q", plan, shown.Stdout)
	}
	d.Expect(0, "dry-run/would-reset", "reset", "--dry-run", "--yes")
	d.Run("reset", "--yes", "--keep", "/var/lib/typo").Want(t, 2, "no such path")
	d.Run("reset", "--yes", "--keep", "/usr/bin").Want(t, 2, "changes only /etc, /var")
	d.Expect(0, "unchanged/no-reset", "reset", "--cancel")

	d.Expect(0, "armed/reset-armed", "reset", "--yes")
	d.Expect(0, "armed/reset-armed", "reset", "--yes", "--keep", "/var/lib/db/")
	want := []string{"/etc/osupgrade", "/etc/pki/auth.json", "/etc/ssh/authorized_keys/root", "/var/lib/db"}
	if r := d.Status().Reset; r == nil || r.State != api.StateStaged || !slices.Equal(r.Keep, want) || d.Read(partition.Data, "state/var/lib/app/a") != "12345" {
		t.Errorf("the reset is %+v", r)
	}
	d.Expect(4, "waiting/reset-pending", "upgrade", v2)
	d.Expect(0, "cancelled/cancelled", "reset", "--cancel")

	d.Remove(partition.Data, "seeded.json")
	d.Run("reset").Want(t, 2, "is not recorded", "Keeps: /etc/ssh/authorized_keys:")
	d.Want(0, "upgrade", v2)
	d.Expect(4, "waiting/reboot-first", "reset", "--yes")
	d.Want(0, "confirm")
	d.Expect(1, "error/old-init", "reset", "--yes")
}

// freshState does what the boot after a reset would, and shows the data partition then.
func freshState(t *testing.T, d *rig.Disk, id int, look func(data persist.Dir)) {
	var request state.Reset
	d.Mount(partition.Boot, func(dir string) {
		records, err := persist.Boot(dir).Load()
		testenv.Check(t, err)
		request = *records.Reset
	})
	root := t.TempDir()
	d.Root(id, func(dir string) { testenv.Run(t, "cp", "-a", dir+"/etc", dir+"/usr", root) })
	d.Mount(partition.Data, func(dir string) {
		testenv.Check(t, reset.On(persist.Dir(dir)).UseFresh(deployment.Info{ID: id}, root, request))
		look(persist.Dir(dir))
	})
}

func TestResetReturnsToWhatWasSeededAndKeepsNamedCredentials(t *testing.T) {
	t.Parallel()
	const seededShadow, kubeconfig = "root:seeded:19000:0:99999:7:::\n", "kind: Config\napiVersion: v1\n" +
		"clusters: [{name: c, cluster: {certificate-authority: pki/ca.crt}}]\nusers: [{name: u, user: {client-key: /var/lib/kubelet/current.pem}}]\n"
	d := rig.Install(t, release(t, "1"), api.AB, "--etc",
		tree(t, "ssh/authorized_keys/root", "seeded\n", "shadow", seededShadow, "motd", "seeded", "issue", "seeded"))
	d.Advance(release(t, "2", file{Path: "etc/passwd", Data: "root:x:0:0:root:/root:/bin/sh\napp:x:990:0::/:\n"},
		file{Path: "etc/shadow", Data: "root:*:19000:0:99999:7:::\napp:!:19000::::::\n", Mode: 0o640}))
	const etc = "deployments/2/etc/"
	want := map[string]string{
		etc + "issue": "kept by name", etc + "kubernetes/admin.conf": kubeconfig, etc + "kubernetes/pki/ca.crt": "ca", "state/var/lib/kubelet/2027.pem": "key",
		etc + "osupgrade/config.yaml": "reboot: {coordinator: kubernetes, kubernetes: {kubeconfig: /etc/kubernetes/admin.conf}}\n", etc + "pki/os.pub": "signer",
		etc + "containers/policy.json": `{"default": [{"type": "sigstoreSigned", "keyPaths": ["/etc/pki/os.pub"]}]}`,
	}
	d.Mount(partition.Data, func(dir string) {
		testenv.Run(t, "cp", "-r", tree(t, etc+"ssh/authorized_keys/root", "seeded\nformer owner\n", etc+"shadow", "root:former:19000:0:99999:7:::\n")+"/.", dir)
		for name, content := range want {
			testenv.Run(t, "cp", "-r", tree(t, name, content)+"/.", dir)
		}
		testenv.Check(t, errors.Join(os.Remove(dir+"/"+etc+"motd"), os.Symlink("2027.pem", dir+"/state/var/lib/kubelet/current.pem")))
	})

	unstored := d.Copy(t)
	unstored.Mount(partition.Data, func(dir string) { testenv.Check(t, os.RemoveAll(dir+"/seeded")) })
	if warnings := unstored.Expect(2, "error/not-approved", "reset").Plan.Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "/etc/shadow") || !strings.Contains(warnings[0], "any key or password") {
		t.Errorf("with no stored copy the plan warns of %q", warnings)
	}

	plan := d.Want(0, "reset", "--yes", "--keep", "/etc/issue").Plan
	if len(plan.Warnings) > 0 || !slices.Contains(plan.Reverts, api.Change{Path: "/etc/ssh/authorized_keys/root", Kind: api.Changed}) {
		t.Errorf("the plan is %+v", plan)
	}
	want[etc+"ssh/authorized_keys/root"], want[etc+"motd"], want[etc+"shadow"] = "seeded\n", "seeded", seededShadow+"app:!:19000::::::\n"
	want["state/var/lib/kubelet/current.pem"] = "key"
	freshState(t, d, 2, func(data persist.Dir) {
		for name, content := range want {
			if got, err := os.ReadFile(string(data) + "/" + name); string(got) != content {
				t.Errorf("%s holds %q (%v), want %q", name, got, err, content)
			}
		}
		if info, err := os.Stat(string(data) + "/seeded"); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("the stored copy is %v, %v", info, err)
		}
	})
}
