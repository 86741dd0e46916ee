package config

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const clean = `# A node.
image: registry.example/os/node:stable
interval: 1h30m
trust:
  keys: [/etc/osupgrade/cosign.pub]
  keyless:
    - {issuer: https://issuer.example, identity: ci@example.org, trustedRoot: /etc/osupgrade/root.json}
tlsVerify: false
kernelArgs: ["console=ttyS0,115200", quiet]
persist: [/opt/cni]
limitRate: 10M
reboot:
  coordinator: fleetlock
  windows: ["Sat,Sun 23:00-02:00"]
  timeZone: Europe/Berlin
  fleetlock:
    url: http://locks.example:8080
    group: "1.10"
`

func writeFile(t testing.TB, name, content string) string {
	t.Helper()
	testenv.Check(t, os.MkdirAll(filepath.Dir(name), 0o755))
	testenv.Check(t, os.WriteFile(name, []byte(content), 0o644))
	return name
}

func loadText(t testing.TB, content string) (Config, error) {
	return Load(Source{File: writeFile(t, filepath.Join(t.TempDir(), "config.yaml"), content)})
}

func meaning(t testing.TB, content string) string {
	t.Helper()
	c, err := loadText(t, content)
	testenv.Check(t, err)
	keys, err := json.MarshalIndent(c, "", " ")
	testenv.Check(t, err)
	return string(keys)
}

func TestCleanFile(t *testing.T) {
	c, err := loadText(t, clean)
	testenv.Check(t, err)
	r := c.Reboot
	if c.Image != "registry.example/os/node:stable" || c.Interval != 90*time.Minute || c.TLSVerify || c.LimitRate != 10<<20 || c.Keep != 3 ||
		!cmp.Equal(c.KernelArgs, []string{"console=ttyS0,115200", "quiet"}) || c.Trust.Keyless[0].Identity != "ci@example.org" ||
		r.Coordinator != CoordinatorFleetLock || r.FleetLock.Group != "1.10" || r.Schedule.Zone.String() != "Europe/Berlin" ||
		r.Schedule.Windows[0].String() != "Sat,Sun 23:00-02:00" {
		t.Errorf("misread: %+v", c)
	}
}

func TestUnitNamesAreReadAsSystemctlReadsThem(t *testing.T) {
	c, err := loadText(t, `health: {units: [containerd, php8.2-fpm, wg-quick@wg0, 'srv-a\x2db.mount'], ignore: [cron, "getty@*", port:80]}`)
	testenv.Check(t, err)
	want := Health{
		Timeout: Default().Health.Timeout,
		Units:   []string{"containerd.service", "php8.2-fpm.service", "wg-quick@wg0.service", `srv-a\x2db.mount`},
		Ignore:  []string{"cron.service", "getty@*", "port:80"},
	}
	if diff := cmp.Diff(want, c.Health); diff != "" {
		t.Error(diff)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		s, err := unicode.UTF16(order, bom).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		testenv.Check(t, err)
		return s
	}
	with := func(old, replacement string) string { return strings.ReplaceAll(clean, old, replacement) }
	want := meaning(t, clean)
	for name, content := range map[string]string{
		"CRLF":                 with("\n", "\r\n"),
		"CR":                   with("\n", "\r"),
		"BOM":                  "\ufeff" + clean,
		"UTF-16 LE":            utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 BE":            utf16(unicode.BigEndian, unicode.UseBOM),
		"Latin-1 comments":     "# f\xfcr Knoten\n" + with("10M", "10M # gr\xf6\xdfer"),
		"a BOM and Latin-1":    "\ufeff" + with("10M", "10M # gr\xf6\xdfer"),
		"pasted spaces":        with("  ", "\u00a0\u00a0"),
		"a blank line of tabs": with("reboot:", "\t\nreboot:"),
		"document marks":       "---\n" + clean + "---\n",
		"no last newline":      strings.TrimSpace(clean),
		"unquoted 1.10":        with(`"1.10"`, "1.10"),
		"unquoted window":      with(`"Sat,Sun 23:00-02:00"`, "sat, sun 23:00 - 2:00"),
		"a list of one":        with("[/opt/cni]", "/opt/cni/"),
		"a block list":         with("[/opt/cni]", "\n  - /opt/cni"),
		"no for false":         with("false", "No"),
		"systemd's duration":   with("1h30m", "1h 30min"),
		"a rate per second":    with("10M", "10 MiB/s"),
		"capitals":             with(": fleetlock", ": FleetLock"),
		"empty sections":       clean + "metrics:\nhealth:\n  # timeout: 1m\n",
	} {
		if diff := cmp.Diff(want, meaning(t, content)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestWrongFiles(t *testing.T) {
	for content, want := range map[string]string{
		"keep: 2\nimgae: x\n":                                       `:2: unknown key "imgae": the nearest valid key is image`,
		"reboot:\r\n\r\n  timezone: UTC\r\n":                        `:3: unknown key "reboot.timezone": the nearest valid key is reboot.timeZone`,
		"reboot:\nwindows: []\n":                                    `:2: unknown key "windows": the nearest valid key is reboot.windows (check the nesting)`,
		"reboot.windows: []\n":                                      `write "reboot:" on one line, and "windows:" indented on the next`,
		"health:\n  ignore:\n  - port: 8080\n":                      `:3: health.ignore: want a single value, but a colon with a space`,
		"trust:\n  keyless:\n  - isuer: x\n":                        `:3: trust.keyless: unknown key "trust.keyless.isuer": the nearest valid key is trust.keyless.issuer`,
		"trust:\n  keyless:\n  - issuer: x\n":                       `:3: trust.keyless: each signer needs`,
		"image: a\nimage: b\n":                                      `:2: image is already set on line 1`,
		"image: a\n---\nimage: b\n":                                 `:2: a second document`,
		"reboot:\n\tcoordinator: none\n":                            `:2: YAML does not allow a tab`,
		"image: \"x\n":                                              `not valid YAML`,
		"image=x\n":                                                 `:1: want keys`,
		"image: [a, b]\n":                                           `:1: image: want a single value`,
		"image: \"a\\nb\"\n":                                        `control character`,
		"keep: 2\nimage: \xff\n":                                    `:2: image: this is not text`,
		"k\x00e\x00e\x00p\x00":                                      `:1: this is not text: save the file as UTF-8`,
		"\x00\x00\x00\x00":                                          `:1: this is not text`,
		"interval: 60\n":                                            `:1: interval: "60" is not a duration`,
		"health: {timeout: 0}\n":                                    `less than a second`,
		"health: {units: 'kube*'}\n":                                `not one unit's name`,
		"health: {units: getty@}\n":                                 `not one unit's name`,
		"health: {ignore: 'a['}\n":                                  `not a shell pattern`,
		"keep: 0\n":                                                 `from 1 to 100`,
		"kernelArgs: [console=ttyS0,115200]\n":                      `YAML splits "console=ttyS0,115200"`,
		"persist:\n- /opt\n- /etc/ssh\n":                            `:3: persist: /etc/ssh cannot be listed`,
		"trust:\n  keys:\n  -\n":                                    `an empty item`,
		"reboot: {windows: [Sat]}\n":                                `write days and 24-hour times`,
		"reboot: {timeZone: Local}\n":                               `not a time zone`,
		"reboot: {coordinator: zincati}\n":                          `not one of none, kubernetes`,
		"\nreboot: {coordinator: fleetlock}\n":                      `:2: reboot.coordinator: fleetlock needs its server`,
		"reboot: {coordinator: none, kubernetes: {after: default}}": `would wait for itself`,
		"reboot:\n  coordinator:\n  kubernetes: {group: a}":         `:3: reboot.kubernetes.group: reboot.coordinator is not set`,
		"```yaml\nimage: a\n```\n":                                  `:1: this is a Markdown fence`,
		"reboot: {kured: {sentinel: /var/reboot}}\n":                `not under /run`,
		"reboot: {fleetlock: {url: 'me:secret@x'}}\n":               `starts with http://`,
		"metrics: {listen: 9847}\n":                                 `address and port`,
		"channel: {url: 'http://a.example', image: b}":              `keep one of them`,
		"reboot: &loop {kubernetes: *loop}\n":                       `unknown key "reboot.kubernetes.kubernetes"`,
		"image: " + strings.Repeat("x", maxFileSize+10):             `larger than 1 MiB`,
	} {
		_, err := loadText(t, content)
		if !errors.Is(err, fault.Usage) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "config.yaml") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.60q: got %v, want %s", content, err, want)
		}
	}
}

func TestLaterFilesWin(t *testing.T) {
	etc := t.TempDir()
	c, err := Load(Source{Etc: etc})
	if err != nil || c.KernelArgs != nil || !c.TLSVerify {
		t.Fatalf("with no files: %+v, %v", c, err)
	}
	dir := filepath.Join(etc, "osupgrade")
	writeFile(t, dir+"/config.yaml", "image: a\nkernelArgs: [quiet]\ntrust: {keys: [/etc/k.pub, near.pub, /usr/k.pub]}\nreboot: {coordinator: kured}")
	writeFile(t, dir+"/config.d/10-b.yaml", "image: b\nkernelArgs: []\ntrust:\n  keys:\nreboot: {timeZone: Asia/Tokyo}")
	writeFile(t, dir+"/config.d/20-c.yml", "image: c")
	writeFile(t, dir+"/config.d/20-c.yml.dpkg-old", "nonsense")
	writeFile(t, dir+"/config.d/.#30.yaml", "nonsense")
	c, err = Load(Source{Etc: etc})
	testenv.Check(t, err)
	if c.Image != "c" || c.KernelArgs == nil || len(c.KernelArgs) > 0 || c.Reboot.Coordinator != CoordinatorKured ||
		!cmp.Equal(c.Trust.Keys, []string{etc + "/k.pub", dir + "/near.pub", "/usr/k.pub"}) {
		t.Errorf("got %+v", c)
	}
	printed, err := c.YAML()
	testenv.Check(t, err)
	if !regexp.MustCompile(`image: c # \S+20-c.yml:1, which overrides \S+10-b.yaml:1, which`).Match(printed) {
		t.Errorf("origins are missing:\n%s", printed)
	}
	if _, err := Load(Source{File: dir + "/absent.yaml"}); !errors.Is(err, fault.Usage) {
		t.Errorf("a named file that is missing: %v", err)
	}
}

func TestADanglingLinkIsNotAnAbsentFile(t *testing.T) {
	for _, name := range []string{"osupgrade", "osupgrade/config.yaml", "osupgrade/config.d", "osupgrade/config.d/10-trust.yaml"} {
		etc := t.TempDir()
		link := filepath.Join(etc, name)
		testenv.Check(t, os.MkdirAll(filepath.Dir(link), 0o755))
		testenv.Check(t, os.Symlink("unmounted", link))
		if _, err := Load(Source{Etc: etc}); !errors.Is(err, fault.Usage) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestPrintingHidesCredentials(t *testing.T) {
	content := "proxy: {https: 'me:secret@proxy.example:3128'}\nchannel: {url: 'https://secret@channel.example'}"
	if printed := meaning(t, content); strings.Contains(printed, "secret") || !strings.Contains(printed, "proxy.example:3128") {
		t.Error(printed)
	}
}

func TestProxyLeavesTheEnvironmentFirst(t *testing.T) {
	for name, value := range map[string]string{"HTTP_PROXY": "", "http_proxy": "http://shell.example", "HTTPS_PROXY": "", "https_proxy": ""} {
		t.Setenv(name, value)
	}
	Config{Proxy: Proxy{HTTP: "http://a.example", HTTPS: "http://b.example"}}.ApplyProxy()
	if os.Getenv("HTTP_PROXY") != "" || os.Getenv("HTTPS_PROXY") != "http://b.example" {
		t.Errorf("HTTP_PROXY=%s HTTPS_PROXY=%s", os.Getenv("HTTP_PROXY"), os.Getenv("HTTPS_PROXY"))
	}
}

func TestInstallFileLoadsBack(t *testing.T) {
	in := Install{
		Image: "oci:/a #b: c", TLSVerify: new(false), KernelArgs: []string{"console=ttyS0,115200", `x="a b"`, "1.10", "null"},
		Trust: Trust{Keys: []string{"/etc/k"}, Keyless: []Identity{{"https://i.example", "*", "/etc/r", ""}}},
	}
	content, err := in.Marshal()
	testenv.Check(t, err)
	c, err := loadText(t, string(content))
	testenv.Check(t, err)
	if diff := cmp.Diff(in, Install{c.Image, c.Trust, &c.TLSVerify, c.AuthFile, c.KernelArgs, c.Persist}); diff != "" {
		t.Error(diff)
	}
	if _, err := (Install{KernelArgs: []string{"a\nb"}}).Marshal(); err == nil {
		t.Error("wrote a file that would not load")
	}
}

func TestParseSize(t *testing.T) {
	for s, want := range map[string]int64{"16G": 16 << 30, "500m": 500 << 20, "10MiB": 10 << 20, "1.5 GB": 3 << 29, "10Mi": 10 << 20, "0.0K": 0, "9223372036854775807": 1<<63 - 1, "4096": 4096, "0": 0} {
		if got, err := ParseSize(s); got != want || err != nil {
			t.Errorf("%s: %d, %v", s, got, err)
		}
	}
	for _, s := range []string{"", "G", "-1G", "1,5G", "1e3", "0.5", "16X", "9999999999T", "9223372036854775808"} {
		if got, err := ParseSize(s); err == nil {
			t.Errorf("%q: accepted as %d", s, got)
		}
	}
}

// Whatever loads must print as a file that means the same.
func FuzzLoad(f *testing.F) {
	f.Add(clean)
	f.Add("reboot: &a {windows: [mon..fri 1:00-2:00, sa, su 0:00-24:00]}\nproxy: {noProxy: [a, b]}\ninterval: 1.5d")
	f.Fuzz(func(t *testing.T, content string) {
		c, err := loadText(t, content)
		if err != nil {
			if !errors.Is(err, fault.Usage) {
				t.Fatal(err)
			}
			return
		}
		printed, err := c.YAML()
		testenv.Check(t, err)
		want, err := json.MarshalIndent(c, "", " ")
		testenv.Check(t, err)
		if diff := cmp.Diff(string(want), meaning(t, string(printed))); diff != "" {
			t.Fatal(diff)
		}
	})
}
