package family_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/osupgrade/osupgrade/internal/family"
)

func owning(own ...family.Setting) func(family.Setting) bool {
	return func(s family.Setting) bool { return slices.Contains(own, s) }
}

func TestAStepLosesOnlyWhatWouldReplaceTheNodesSetting(t *testing.T) {
	for _, c := range []struct {
		own        family.Setting
		step, want string
	}{
		{family.HostName, `{hostname: h, name: n}`, `{name: n}`},
		{"/etc/sudoers", `{files: [{path: /etc//sudoers}, {path: /etc/motd}], commands: [date]}`, `{files: [{path: /etc/motd}], commands: [date]}`},
		{"/etc/hosts", `{commands: [rm -f /etc/hosts, ln -s /a /etc/hosts, cat /a > /etc/hosts, date >/etc/hosts, date]}`, `{commands: [date]}`},
		{"/etc/resolv.conf", `{dns: {nameservers: [192.0.2.1]}}`, `{}`},
		{"/etc/localtime", `{systemd_firstboot: {timezone: UTC, keymap: us}}`, `{systemd_firstboot: {keymap: us}}`},
		{family.Password("root"), `{commands: [passwd -l root, passwd -l bin]}`, `{commands: [passwd -l bin]}`},
		{family.Password("root"), `{ensure_entities: [{entity: "{kind: shadow, username: root}"}]}`, `{ensure_entities: []}`},
		{family.Password("al"), `{users: {al: {passwd: a, shell: sh}, bo: {passwd: b}}}`, `{users: {al: {shell: sh}, bo: {passwd: b}}}`},
		{family.GroupID("admin"), `{ensure_entities: [{entity: "{kind: group, group_name: admin, gid: 7}"}], commands: ["chown -R root:admin /oem"]}`, `{ensure_entities: [], commands: []}`},
		{family.Network, `{files: [{path: /etc/systemd/network/20-dhcp.network}, {path: /etc/systemd/network/wg.network}]}`, `{files: [{path: /etc/systemd/network/wg.network}]}`},
		{family.Network, `{systemctl: {disable: [NetworkManager, cups]}}`, `{systemctl: {disable: [cups]}}`},
	} {
		file := func(step string) string { return "stages:\n  initramfs.after:\n    - " + step + "\n" }
		got, err := family.Named("kairos").TrimStages([]byte(file(c.step)), owning(c.own))
		if err != nil || string(got) != file(c.want) {
			t.Errorf("with its own %s, %s became:\n%s%v", c.own, c.step, got, err)
		}
		if got, err := family.Named("kairos").TrimStages([]byte(file(c.step)), owning()); got != nil || err != nil {
			t.Errorf("with nothing of its own, %s became:\n%s%v", c.step, got, err)
		}
	}
}

func TestWhatReplacesNothingIsKept(t *testing.T) {
	const file = `stages:
  initramfs:
    - commands: [cp /etc/hosts /run, echo a >> /etc/hosts, rm /a /etc/hosts, date; rm /etc/hosts, cat /etc/hosts]
      files: [{path: /var/a}]
      ensure_entities: [{entity: "{kind: group, group_name: wheel, gid: 10, users: al}"}]
  boot:
    - hostname: later
`
	if got, err := family.Named("kairos").TrimStages([]byte(file), func(family.Setting) bool { return true }); got != nil || err != nil {
		t.Errorf("it became:\n%s%v", got, err)
	}
}

func TestTemplatesAndAliasesSurvive(t *testing.T) {
	const dropped = "      hostname: {{ .Values.name | default \"x\" }}\n"
	const file = `#cloud-config
stages:
  boot:
    - &shared
      name: {{ printf "%s: #1" .Random }}
` + dropped + `      commands:
        - |
          echo '{{ .Values.node.hostname }}'
  rootfs:
    - !!merge <<: *shared
`
	got, err := family.Named("elemental").TrimStages([]byte(file), owning(family.HostName))
	if diff := cmp.Diff(strings.Replace(file, dropped, "", 1), string(got)); err != nil || diff != "" {
		t.Error(diff, err)
	}
}

// Init runs this, so no file may crash it.
func FuzzTrimStages(f *testing.F) {
	for _, seed := range []string{
		"", "[]", "stages: 1", "stages: {rootfs: {a: b}}", "stages: {rootfs: [1, ~, {files: {a: b}, users: [a], commands: [{}, '']}]}",
		"stages: &a {<<: *a}", "{{ if .A }}\nstages:\n{{ end }}", "stages: {rootfs: [{hostname: &a x, name: *a}]}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		all := func(family.Setting) bool { return true }
		trimmed, err := family.Named("kairos").TrimStages(text, all)
		if again, _ := family.Named("kairos").TrimStages(trimmed, all); again != nil || err != nil && trimmed != nil {
			t.Errorf("%q became %q, and then %q: %v", text, trimmed, again, err)
		}
	})
}
