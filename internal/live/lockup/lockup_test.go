package lockup

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func systemWith(t *testing.T, files map[string]string) System {
	s := System(t.TempDir())
	testenv.Check(t, os.MkdirAll(filepath.Dir(s.path(wantedFile)), 0o755))
	for name, text := range files {
		testenv.Check(t, os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
		testenv.Check(t, os.WriteFile(s.path(name), []byte(text), 0o644))
	}
	return s
}

func TestEachSourceOverridesTheOneBefore(t *testing.T) {
	const config = "# CONFIG_BOOTPARAM_SOFTLOCKUP_PANIC is not set\nCONFIG_BOOTPARAM_HARDLOCKUP_PANIC=y\nCONFIG_PANIC_TIMEOUT=-1\n"
	for _, tc := range []struct {
		args  string
		files map[string]string
		want  string // soft, hard, and the delay
	}{
		{"", nil, "0 1 -1"},
		{"nmi_watchdog=nopanic,1 panic=9 sysctl.kernel.softlockup-panic=1", nil, "1 0 9"},
		{"panic=9", map[string]string{"usr/lib/sysctl.d/9.conf": "# kernel.panic=1\r\n -kernel/panic = 30\r\n", "etc/sysctl.d/1.conf": "kernel.panic=2"}, "0 1 30"},
		{"", map[string]string{"usr/lib/sysctl.d/a.conf": "kernel.panic=30", "etc/sysctl.d/a.conf": ""}, "0 1 -1"},
		{"", map[string]string{"etc/sysctl.d/a.conf": "kernel.hardlockup_panic=0\nkernel.*lockup_panic=1\nkernel.panic=soon"}, "1 0 -1"},
	} {
		s := AtBoot(config, strings.Fields(tc.args)).withSysctlFiles(systemWith(t, tc.files))
		if got := s[Soft] + " " + s[Hard] + " " + s[rebootDelay]; got != tc.want {
			t.Errorf("%q, %q: got %s, want %s", tc.args, tc.files, got, tc.want)
		}
	}
}

func TestATrialForcesOnlyWhatIsOffAndPutsItBack(t *testing.T) {
	// This kernel has no detector of hard lock-ups, and a kubelet has set the delay.
	s := systemWith(t, map[string]string{"etc/sysctl.d/a.conf": "kernel.panic=7", "proc/sys/kernel/" + Soft: "1\n", "proc/sys/kernel/panic": "10\n"})
	read := func(name string) string { text, _ := os.ReadFile(s.path(name)); return string(text) }
	testenv.Check(t, s.Begin(AtBoot("", nil)))
	if got := slices.Sorted(strings.Lines(read(trialConf))); !slices.Equal(got, []string{"-kernel.hardlockup_panic = 1\n", "-kernel.softlockup_panic = 1\n"}) {
		t.Errorf("the trial's file has %q", got)
	}
	testenv.Check(t, s.End())
	testenv.Check(t, s.End())
	if got := read("proc/sys/kernel/"+Soft) + "," + read("proc/sys/kernel/"+Hard) + "," + read("proc/sys/kernel/panic") + read(trialConf); got != "0,,10\n" {
		t.Errorf("after the trial: %q", got)
	}
}

func FuzzSettingsStayNumbers(f *testing.F) {
	f.Add("CONFIG_PANIC_TIMEOUT=y\n", "nmi_watchdog=panic panic=0x10", "kernel.*=1\n-kernel/panic = 3")
	f.Fuzz(func(t *testing.T, config, args, conf string) {
		s := AtBoot(config, strings.Fields(args)).withSysctlFiles(systemWith(t, map[string]string{"etc/sysctl.d/a.conf": conf}))
		for value := range maps.Values(s) {
			if _, err := strconv.Atoi(value); err != nil || len(s) != len(onTrial) {
				t.Fatalf("%q", s)
			}
		}
	})
}
