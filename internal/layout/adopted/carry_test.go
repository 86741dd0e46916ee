package adopted

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// files maps paths to contents. "-> X" is a link, and a path that ends in a slash a directory.
type files map[string]string

func (f files) in(t testing.TB) string {
	root := t.TempDir()
	for name, content := range f {
		path := root + "/" + name
		testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			testenv.Check(t, os.Symlink(target, path))
		} else if !strings.HasSuffix(name, "/") {
			testenv.Check(t, os.WriteFile(path, []byte(content), 0o755))
		}
	}
	return root
}

func filesIn(t *testing.T, root string) files {
	found := files{}
	testenv.Check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if target, linkErr := os.Readlink(root + "/" + name); linkErr == nil {
			found[name] = "-> " + target
		} else if content, readErr := os.ReadFile(root + "/" + name); readErr == nil {
			found[name] = string(content)
		} else if names, _ := os.ReadDir(root + "/" + name); len(names) == 0 {
			found[name+"/"] = ""
		}
		return err
	}))
	return found
}

// surveyOf looks at a directory as Look does at the running system's files.
func surveyOf(t *testing.T, old files, options Options) (*Survey, error) {
	root := old.in(t)
	s := &Survey{Layout: Layout{RootDir: root, BootDir: root + "/boot"}}
	return s, s.lookAtFiles(t.Context(), options)
}

// carryTo gives the /etc that a new deployment of the image gets.
func carryTo(t *testing.T, s *Survey, image string, wasNode bool) string {
	id := 2
	for s.Data().HasEtc(id) {
		id++
	}
	testenv.Check(t, s.Carry(id, image, wasNode, func(string) error { return nil }))
	return s.Data().Etc(id)
}

func TestTheNodeGetsTheMachinesMounts(t *testing.T) {
	const fstab = `# <file system> <mount point>
UUID=1 / ext4 defaults 0 1
UUID=2 /boot/ ext2 defaults 0 2
UUID=3 /boot/efi vfat umask=0077 0 1
UUID=4 /var xfs defaults 0 0
UUID=5 /home xfs nodev
UUID=6	/var/lib/docker
UUID=7 /my\040data ext4 defaults 0 2
UUID=8 /opt ext4 defaults 0 2

tmpfs /tmp tmpfs defaults 0 0
/swapfile none swap sw 0 0
/var/www /srv/www none bind 0 0
/home/media /mnt/media none bind 0 0
//nas/share /mnt/nas cifs guest 0 0
`
	want := []string{
		"UUID=4 /run/osupgrade/machine/root/var xfs defaults 0 0",
		"UUID=8 /run/osupgrade/machine/root/opt ext4 defaults,nofail 0 2",
		"/run/osupgrade/machine/root/real/app /app none bind 0 0",
		"/run/osupgrade/machine/root/root /root none bind 0 0",
		"/run/osupgrade/machine/root/var/lib/db /var/lib/db none bind 0 0",
		"UUID=5 /home xfs nodev 0 0",
		"UUID=6 /var/lib/docker auto defaults 0 0",
		`UUID=7 /my\040data ext4 defaults 0 2`,
		"/run/osupgrade/machine/root/swapfile none swap sw 0 0",
		"/run/osupgrade/machine/root/var/www /srv/www none bind 0 0",
		"/home/media /mnt/media none bind 0 0",
		"//nas/share /mnt/nas cifs guest 0 0",
	}
	for name, text := range map[string]string{"clean": fstab, "from Windows": "\ufeff" + strings.ReplaceAll(fstab, "\n", "\r\n")} {
		t.Run(name, func(t *testing.T) {
			old := files{"etc/fstab": text, "home/": "", "root/": "", "var/lib/db/sub/": "", "real/app/": "", "app": "-> real/app"}
			s, err := surveyOf(t, old, Options{Share: []string{"/var/lib/db/", "/var/lib/db/sub", "/app"}})
			testenv.Check(t, err)
			var got []string
			for _, m := range s.fstab {
				got = append(got, m.String())
			}
			if diff := cmp.Diff(want, got) + cmp.Diff([]string{"/app", "/my data"}, s.Persist); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestOptionsThatCannotBeMetAreNamed(t *testing.T) {
	old := files{"etc/passwd": "", "etc/app/": "", "home/me/": "", "var/lib/file": "", "usr/bin/tool": "", "boot/grub/": ""}
	for cause, options := range map[string]Options{
		"not an absolute path":  {Share: []string{"var/lib"}},
		"no such file":          {Share: []string{"/missing"}},
		"/var belongs to":       {Share: []string{"/var/"}},
		"/boot/grub belongs to": {Carry: []string{"/boot/grub"}},
		"file is no directory":  {Share: []string{"/var/lib/file"}},
		"put /usr/bin/tool in":  {Carry: []string{"/usr/bin/tool"}},
		"is shared":             {Carry: []string{"/home/me"}},
		"use --carry":           {Share: []string{"/etc/app"}},
		"cannot be left too":    {Leave: []string{"/home/me"}},
		"nor a unit":            {Leave: []string{"ngnix"}},
	} {
		if _, err := surveyOf(t, old, options); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v gives %v, want %q", options, err, cause)
		}
	}
}

func TestTheNodeIsTheSameMachine(t *testing.T) {
	testenv.NeedRoot(t)
	s, err := surveyOf(t, files{
		"etc/passwd": "root:x:0:0::/root:/bin/bash\ndaemon:x:1:1::/:/usr/sbin/nologin\ngit:x:120:120::/var/lib/git:/bin/sh\n" +
			"ann:x:1000:1000:Ann:/home/ann:/bin/zsh\r\nnobody:x:65534:65534::/:/bin/sh\n+::::::\n",
		"etc/shadow":                       "root:$y$old:1::::::\ngit:*:1::::::\nann:$y$ann:1::::::\n",
		"etc/group":                        "root:x:0:\nsudo:x:27:ann,daemon\ngit:x:120:\nann:x:1000:\nwheel:x:10:ann\nother:x:5:daemon\n",
		"etc/subuid":                       "ann:100000:65536\ndaemon:200000:1\n",
		"var/lib/git/.ssh/authorized_keys": "ssh-ed25519 AAAA",
		"etc/hostname":                     "old\n",
		"etc/ssh/ssh_host_rsa_key":         "secret",
		"etc/ssh/sshd_config":              "Port 2222\nSubsystem\tsftp\t/usr/libexec/openssh/sftp-server -l INFO\n",
		"etc/localtime":                    "-> /usr/share/zoneinfo/Europe/Oslo",
		"etc/app/conf":                     "mine",
		"var/lib/cloud/state":              "old state",
		"root/":                            "",
	}, Options{Carry: []string{"/etc/app"}})
	testenv.Check(t, err)
	outside := t.TempDir()
	image := files{
		"etc/passwd": "root:x:0:0::/root:/bin/sh\ncore:x:1001:1001::/home/core:/bin/sh\n", "etc/shadow": "root:*:2::::::\n",
		"etc/group": "root:x:0:\nwheel:x:10:core\n", "etc/app": "-> " + outside, "etc/fstab": "tmpfs /root tmpfs\ntmpfs /scratch tmpfs\n",
		"bin/bash": "-", "bin/sh": "-", "usr/bin/cloud-init": "-",
	}.in(t)
	carry := func(wasNode bool) files {
		etc := carryTo(t, s, image, wasNode)
		if info, err := os.Stat(etc + "/ssh/ssh_host_rsa_key"); err != nil || info.Mode() != 0o600 {
			t.Errorf("the host key has %v, %v", info, err)
		}
		got := filesIn(t, etc)
		delete(got, "hosts")
		return got
	}
	if diff := cmp.Diff(files{
		"passwd": "root:x:0:0::/root:/bin/bash\ncore:x:1001:1001::/home/core:/bin/sh\ngit:x:120:120::/var/lib/git:/bin/sh\nann:x:1000:1000:Ann:/home/ann:/bin/bash\n" +
			"daemon:x:1:1::/:/usr/sbin/nologin\nnobody:x:65534:65534::/:/bin/sh\n",
		"shadow":   "root:$y$old:1::::::\ngit:*:1::::::\nann:$y$ann:1::::::\n",
		"group":    "root:x:0:\nwheel:x:10:core,ann\nsudo:x:27:ann,daemon\ngit:x:120:\nann:x:1000:\nother:x:5:daemon\n",
		"subuid":   "ann:100000:65536\ndaemon:200000:1\n",
		"hostname": "old\n", "localtime": "-> /usr/share/zoneinfo/Europe/Oslo", "app/conf": "mine", "cloud/cloud-init.disabled": "",
		"ssh/ssh_host_rsa_key": "secret", "ssh/sshd_config": "Port 2222\nSubsystem\tsftp\tinternal-sftp -l INFO\n",
		"fstab": "tmpfs /scratch tmpfs\n# From the old system, by osupgrade adopt.\n/run/osupgrade/machine/root/root /root none bind 0 0\n",
	}, carry(false)); diff != "" {
		t.Error(diff)
	}
	if written, _ := os.ReadDir(outside); len(written) > 0 {
		t.Errorf("a link in the image's /etc led %v out of it", written)
	}

	state := s.Data().State("var/lib/cloud/state")
	for _, c := range []struct {
		wasNode bool
		want    string
	}{{true, "the node's"}, {false, "old state"}} {
		testenv.Check(t, os.WriteFile(state, []byte("the node's"), 0o644))
		carry(c.wasNode)
		if got, _ := os.ReadFile(state); string(got) != c.want {
			t.Errorf("with wasNode %t a second adoption leaves %q", c.wasNode, got)
		}
	}
}

func TestKernelArgumentsOfTheMachineAreKept(t *testing.T) {
	var s Survey
	s.takeKernelArgs(cmdline.Split(`BOOT_IMAGE=(hd0,gpt2)/vmlinuz root=/dev/sda1 ro resume=UUID=1 rd.lvm.lv=a/b console=ttyS0,115200 rhgb selinux=0 3 ` +
		`net.ifnames=0 acpi_osi="Windows 2009" odd=it's ip=dhcp -- single quiet`))
	if want := []string{"console=ttyS0,115200", "net.ifnames=0", `acpi_osi="Windows 2009"`, "ip=dhcp"}; !slices.Equal(s.KernelArgs, want) || len(s.Plan.Warnings) != 1 {
		t.Errorf("got %q with the warnings %q", s.KernelArgs, s.Plan.Warnings)
	}
	for want, root := range map[string]volume.Mounted{
		"root=UUID=1 rootflags=noatime,subvol=/@": {Device: volume.Device{Volume: volume.Volume{Type: "btrfs", UUID: "1", Subvolume: "@"}}},
		"root=/dev/mapper/my--vg-the--root rootflags=noatime rd.lvm.lv=my-vg/the-root rd.auto=1 rd.luks=0": {
			Device: volume.Device{Volume: volume.Volume{Kind: volume.LVM}}, Stack: volume.Stack{Mapping: "my--vg-the--root", Programs: []string{"lvm", "mdadm"}},
		},
	} {
		if got := strings.Join(rootArgs(root, "subvolid=5,noatime"), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNoTestMayAdoptItsHost(t *testing.T) {
	if err := CheckHost(); err == nil || !strings.Contains(err.Error(), Forbid) {
		t.Errorf("got %v", err)
	}
}
