package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/fleet/handover"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func loadJoined(t *testing.T, own, cluster string) (Config, error) {
	source := Source{Etc: t.TempDir(), Handover: t.TempDir()}
	writeFile(t, filepath.Join(source.Etc, "osupgrade/config.d/zz-last.yaml"), own)
	testenv.Check(t, handover.Write(source.Handover, handover.Record{Node: "n1", Namespace: "os", Settings: []handover.Settings{{Name: "config.yaml", YAML: cluster}}}))
	return Load(source)
}

func TestTheClusterTurnsItsCoordinatorOnAndWinsOverTheFiles(t *testing.T) {
	c, err := loadJoined(t, "image: old\nminAge: 1d\nchannel: {url: 'https://channel.example'}\nreboot: {kubernetes: {group: mine}}\n", "\ufeffimage: new\r\ninterval: 2h\r\n")
	testenv.Check(t, err)
	k := c.Reboot.Kubernetes
	if c.Image != "new" || c.Channel.Source() != "" || c.Interval != 2*time.Hour || c.MinAge != 24*time.Hour ||
		c.Reboot.Coordinator != CoordinatorKubernetes || k.Node != "n1" || k.Namespace != "os" || k.Group != "mine" || k.Handover == "" {
		t.Errorf("got %+v", c)
	}
	if printed, err := c.YAML(); err != nil || !strings.Contains(string(printed), "image: new # ConfigMap/config.yaml:1, which overrides ") {
		t.Errorf("%v:\n%s", err, printed)
	}
}

func TestANodeKeepsItsKubeconfigOrItsOtherCoordinator(t *testing.T) {
	c, err := loadJoined(t, "reboot: {coordinator: kubernetes, kubernetes: {kubeconfig: /mine, node: me}}", "image: new")
	if k := c.Reboot.Kubernetes; err != nil || k.Handover != "" || k.Node != "me" || c.Image != "new" {
		t.Errorf("got %+v, %v", c, err)
	}
	c, err = loadJoined(t, "reboot: {coordinator: none}", "image: new\nnonsense: 1")
	if err != nil || c.Image != "" || c.Reboot.Coordinator != CoordinatorNone {
		t.Errorf("got %+v, %v", c, err)
	}
}

// The list is spelt out, so that a new key is refused until somebody decides otherwise.
func TestTheClusterSetsNothingButTheRollout(t *testing.T) {
	var allowed []string
	for _, k := range new(Config).keys(anyText) {
		if fromCluster(k.name) {
			allowed = append(allowed, strings.TrimPrefix(k.name, "reboot."))
		}
	}
	const want = "image interval minAge windows timeZone kubernetes.group kubernetes.maxUnavailable kubernetes.after kubernetes.soak " +
		"drain.enabled drain.timeout drain.force drain.deleteEmptyDirData drain.podSelector drain.namespaceSelector drain.taint"
	if got := strings.Join(allowed, " "); got != want {
		t.Errorf("the cluster may set %s", got)
	}
	for cluster, says := range map[string]string{
		"trust: {keys: []}":                        "ConfigMap/config.yaml:1: trust.keys cannot come from the cluster",
		"image: a\nkernelArgs: [init=/bin/sh]":     "ConfigMap/config.yaml:2: kernelArgs cannot come",
		"reboot: {coordinator: none}":              "reboot.coordinator cannot come",
		"reboot: {drain: {podSelector: 'a in b'}}": "is not a label selector",
		"reboot: {kubernetes: {after: [default]}}": "would wait for itself",
	} {
		if _, err := loadJoined(t, "", cluster); !errors.Is(err, fault.Usage) || !strings.Contains(err.Error(), says) {
			t.Errorf("for %q want %q, got %v", cluster, says, err)
		}
	}
}

func TestADamagedHandoverIsNotAnAbsentOne(t *testing.T) {
	source := Source{Etc: t.TempDir(), Handover: t.TempDir()}
	if c, err := Load(source); err != nil || c.Reboot.Coordinator != CoordinatorNone {
		t.Fatalf("got %+v, %v", c, err)
	}
	testenv.Check(t, os.WriteFile(handover.File(source.Handover), nil, 0o644))
	if _, err := Load(source); err == nil || !strings.Contains(err.Error(), "cluster.json is damaged") {
		t.Errorf("got %v", err)
	}
}
