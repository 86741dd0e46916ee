package judge_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

func withInitramfs(content string) files {
	return userland("amd64").with(debian, files{"boot/initrd.img-" + v: content, lib + v + "/modules.builtin": "kernel/fs/ext4/ext4.ko\n"})
}

func wantFault(t *testing.T, f files, reason string, phrases ...string) {
	t.Helper()
	faults := f.judge(t, "amd64").Faults
	if reason == "" && len(faults) == 0 {
		return
	}
	if len(faults) != 1 || string(faults[0].Reason) != reason || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(faults[0].Message, p) }) {
		t.Errorf("want %q with %q, got %q", reason, phrases, faults)
	}
}

// The commands are those of dracut and initramfs-tools.
func TestDriversAreSeenInEveryCompression(t *testing.T) {
	archive := testimage.Layer{
		{Path: "scripts/functions", Data: testimage.Noise(1, 300<<10) + strings.Repeat("text", 200<<10)},
		{Path: lib + v + "/kernel/drivers/block/xen-blkfront.ko.xz"},
	}.Cpio()
	for _, command := range []string{"cat", "gzip -n", "zstd -19", "xz --check=crc32 --lzma2=dict=1MiB", "xz -9 -T2", "xz --format=lzma", "bzip2", "lz4 -l", "lzop -9"} {
		t.Run(command, func(t *testing.T) {
			testenv.Need(t, strings.Fields(command)[0])
			cmd := exec.Command("sh", "-c", command)
			cmd.Stdin = strings.NewReader(archive)
			packed, err := cmd.Output()
			testenv.Check(t, err)
			d := withInitramfs(microcode+string(packed)).judge(t, "amd64").Drivers
			if d.Lacks("xen_blkfront", "") || d.Lacks("ext4", "") || !d.Lacks("nvme", "") || !strings.Contains(d.Remedy("nvme"), "update-initramfs") {
				t.Errorf("it was read as %+v", d)
			}
			if withInitramfs(microcode+string(packed[:len(packed)/2])).judge(t, "amd64").Drivers.Lacks("nvme", "") {
				t.Error("half an initramfs was taken to show what it lacks")
			}
		})
	}
}

func TestARenamedDriverIsKnownByItsAlias(t *testing.T) {
	d := withInitramfs(testimage.Layer{
		{Path: lib + v + "/new-name.ko"},
		{Path: lib + v + "/modules.alias", Data: "alias pci:v00001000d*sv* new-name\nalias pci:v00002000d* absent\n"},
	}.Cpio()).judge(t, "amd64").Drivers
	if d.Lacks("old_name", "pci:v00001000d0072sv01") || !d.Lacks("old_name", "pci:v00002000d0072") || !d.Lacks("old_name", "") {
		t.Errorf("it was read as %+v", d)
	}
}

// The early guard ends their trials.
func TestAnInitramfsThatWaitsForAPersonIsAccepted(t *testing.T) {
	for _, mark := range []string{"init_functions", "usr/lib/systemd/systemd", "etc/booster.init.yaml"} {
		wantFault(t, withInitramfs(testimage.Layer{testimage.Modules(v), {Path: mark}}.Cpio()), "")
	}
}

func TestFIPSNeedsTheKernelsHMACInBoot(t *testing.T) {
	asking := func(args string, script string) files {
		return withInitramfs(testimage.Layer{testimage.Modules(v), {Path: script}}.Cpio()).with(files{"usr/lib/bootc/kargs.d/fips.toml": "kargs = [" + args + "]"})
	}
	const script = "usr/sbin/fips.sh"
	hmac := files{"boot/.vmlinuz-" + v + ".hmac": "abc"}
	wantFault(t, asking(`"fips=1"`, script), "bad-kernel-arg", "/boot/.vmlinuz-"+v+".hmac")
	wantFault(t, asking(`"fips=1"`, script).with(hmac), "")
	wantFault(t, asking(`"fips=1", "boot=LABEL=boot"`, script).with(hmac), "bad-kernel-arg", "boot=")
	wantFault(t, asking(`"fips=0"`, script), "")
	wantFault(t, asking(`"fips=1"`, "init"), "")

	d := asking("", script).with(hmac).judge(t, "amd64").Drivers
	if args := []string{"fips=1"}; d.FIPSObstacle(args, false) != "" || d.FIPSObstacle(args, true) == "" {
		t.Error("only on an adopted machine is /boot another system's")
	}
}

func TestOnlyAnInitramfsThatWasReadWholeLacksItsInit(t *testing.T) {
	bare := testimage.Layer{testimage.Modules(v)}.Cpio()
	for initramfs, want := range map[string]bool{bare: true, bare + testimage.Cpio("./init"): false, bare + "another format": false} {
		if got := withInitramfs(initramfs).judge(t, "amd64").Drivers.LacksInit(); got != want {
			t.Errorf("%q lacks an init: %v", initramfs, got)
		}
	}
}

func TestAHiddenDynamicLoaderIsRefused(t *testing.T) {
	const loader = "lib64/ld-linux-x86-64.so.2"
	program := []byte(testimage.Program("amd64") + strings.Repeat("\x00", 56) + "/" + loader + "\x00")
	// One program header, at 64: PT_INTERP, with its text at 120.
	program[32], program[56], program[64], program[64+8], program[64+32] = 64, 1, 3, 120, byte(len(loader)+2)
	system := userland("amd64").with(debian, files{"usr/lib/systemd/systemd": string(program), "usr/" + loader: "x"})
	wantFault(t, system.with(files{"lib64": "-> usr/lib64"}), "")
	wantFault(t, system.with(files{"lib64/libmine.so": "x"}), "no-loader", loader, "COPY lib64/ /usr/lib64/")
	wantFault(t, userland("amd64").with(debian, files{"bin/mine": "x", "usr/bin/sh": "x"}), "no-loader", "COPY bin/ /usr/bin/")
}

func TestAReleaseBeatsItsCandidate(t *testing.T) {
	for _, pair := range [][2]string{{"6.12.0-rc7", "6.12.0"}, {"6.12.0-rc7-amd64", "6.12.0-1-amd64"}, {"6.12.0-0.rc7.58.fc42.x86_64", "6.12.0-65.fc42.x86_64"}, {"6.11.9", "6.12.0-rc1"}} {
		system := userland("amd64")
		for _, version := range pair {
			for _, f := range testimage.DebianKernel("amd64", version) {
				system[f.Path] = f.Data
			}
		}
		if got := system.judge(t, "amd64").Kernel.Version; got != pair[1] {
			t.Errorf("of %q it took %s", pair, got)
		}
	}
}

var elemental = userland("amd64").with(debian, files{"usr/bin/elemental": "x", "system/oem/01.yaml": "x"})

func TestAnImagesOwnKernelArguments(t *testing.T) {
	const kargs, script = "usr/lib/bootc/kargs.d/", "etc/elemental/bootargs.cfg"
	for want, added := range map[string]files{
		`a|b="c d"|e`: {
			kargs + "10.toml": "\ufeffkargs = ['a', 'b=\"c d\"']\r\n", kargs + "20.toml": "kargs = ['e']\nmatch-architectures = ['x86_64']",
			kargs + "30.toml": "kargs = ['arm']\nmatch-architectures = ['aarch64']", kargs + "README": "no TOML",
		},
		"normal|test": {script: "\ufeffsource (loop0)/etc/os-release\r\nif [ \"$mode\" == recovery ]; then\r\n set kernelcmd=rescue\r\nelse\r\n set kernelcmd=\"normal ${ID}\"\r\nfi\r\n"},
		"one|two":     {script: "function more {\n set kernelcmd=\"$kernelcmd two\"\n}\nkernelcmd=one\nif test -n \"$unset\" -o -f /etc/os-release; then more; fi\nreboot\n"},
	} {
		if r := elemental.with(added).judge(t, "amd64"); strings.Join(r.KernelArgs, "|") != want || r.Faults != nil || r.Family != "elemental" {
			t.Errorf("want %s, got %q of the family %q: %v", want, r.KernelArgs, r.Family, r.Faults)
		}
	}
	wantFault(t, elemental.with(files{kargs + "a.toml": "kargs = quiet"}), "bad-kernel-arg", "a.toml is malformed")
	wantFault(t, elemental.with(files{kargs + "a.toml": "karg = ['quiet']"}), "bad-kernel-arg", "unknown key karg")
	wantFault(t, elemental.with(files{script: "source /" + script}), "bad-kernel-arg", "runs for too long")
	wantFault(t, elemental.with(files{script: "a=x\nfunction f { a=$a$a; f; }\nf"}), "bad-kernel-arg", "too long")
}

func TestWhoseVersionItIs(t *testing.T) {
	for _, c := range []struct {
		release, version string
		want             judge.VersionSource
	}{
		{"VERSION_ID=24.04", "24.04", judge.FromBase}, {"VERSION_ID=42", "42.20260101.0", judge.FromBase},
		{"VERSION_ID=4", "42", judge.FromLabel}, {"VERSION_ID=42\nIMAGE_VERSION=42.1", "42.1", judge.FromOSRelease},
	} {
		if got := judge.SourceOf(c.version, files{"etc/os-release": c.release}.tree()); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func FuzzBootArgs(f *testing.F) {
	f.Add("function f { set kernelcmd=\"a $b\"; }\nif [ ! -z x -a y ]; then f; fi", "kargs = ['a']")
	f.Fuzz(func(t *testing.T, script, kargs string) {
		r := elemental.with(files{"etc/cos/bootargs.cfg": "\n" + script, "usr/lib/bootc/kargs.d/a.toml": "\n" + kargs}).judge(t, "amd64")
		for _, fault := range r.Faults {
			if fault.Reason != "bad-kernel-arg" || strings.ContainsAny(fault.Message, "\n\x1b") {
				t.Errorf("%q", fault)
			}
		}
	})
}
