package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestWhatHasNoEffectIsNamed(t *testing.T) {
	const main, install, later = "config.yaml", "config.d/00-install.yaml", "config.d/50-own.yaml"
	for name, c := range map[string]struct {
		files map[string]string
		want  string
	}{
		"config.yaml under install's file": {
			map[string]string{main: "keep: 2\nkernelArgs: [quiet]", install: "kernelArgs: [console=ttyS0]"},
			"/etc/osupgrade/config.yaml:2: kernelArgs loses quiet, since /etc/osupgrade/config.d/00-install.yaml:1 is read later",
		},
		"a list that is replaced": {
			map[string]string{install: "kernelArgs: [console=ttyS0, quiet]", later: "kernelArgs: [quiet, debug]"},
			"00-install.yaml:1: kernelArgs loses console=ttyS0, since /etc/osupgrade/config.d/50-own.yaml:1",
		},
		"a list that is emptied":     {map[string]string{install: "persist: [/data]", later: "persist: []"}, "persist loses /data"},
		"a value":                    {map[string]string{main: "image: a/b:2", install: "image: a/b:1"}, "config.yaml:1: image has no effect, since /etc/osupgrade/config.d/00-install.yaml:1"},
		"an image beside a channel":  {map[string]string{main: "image: a/b:2\nchannel: {image: a/c}"}, "image has no effect, since a channel"},
		"another coordinator's key":  {map[string]string{main: "reboot: {coordinator: kured, kubernetes: {soak: 1h}}"}, "reboot.kubernetes.soak has no effect, since reboot.coordinator is kured"},
		"an age with no agent":       {map[string]string{main: "minAge: 1d"}, "minAge has no effect"},
		"a misnamed file":            {map[string]string{"config.yml": "keep: 2"}, "/etc/osupgrade/config.yml is not read"},
		"a misnamed drop-in":         {map[string]string{"config.d/50-own.conf": "keep: 2"}, "50-own.conf is not read"},
		"a list that is added to":    {map[string]string{install: "kernelArgs: [quiet]", later: "kernelArgs: [debug, quiet]"}, ""},
		"the same value, respelt":    {map[string]string{main: "health: {timeout: 1h}", later: "health: {timeout: 60m}"}, ""},
		"install's value is changed": {map[string]string{install: "image: a/b:1", later: "image: a/b:2"}, ""},
		"backups, keys and notes": {
			map[string]string{"config.yaml~": "", "config.yaml.rpmnew": "", "kubeconfig": "", "config.d/README": "", "config.d/key.pub": "", "config.d/50-own.yaml.bak": ""}, "",
		},
	} {
		etc := t.TempDir()
		testenv.Check(t, os.MkdirAll(etc+"/osupgrade/config.d", 0o755))
		for file, content := range c.files {
			testenv.Check(t, os.WriteFile(filepath.Join(etc, "osupgrade", file), []byte(content), 0o644))
		}
		loaded, err := Load(Source{Etc: etc})
		testenv.Check(t, err)
		if got := loaded.Warnings(); c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || !strings.Contains(got[0].Message, c.want)) {
			t.Errorf("%s: want %q, got %q", name, c.want, got)
		}
	}
}
