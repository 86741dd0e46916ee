package daemonset

import (
	"strings"
	"testing"
)

func TestANodeGetsTheCommonKeyAndThenThoseOfItsRoles(t *testing.T) {
	data := map[string]string{"Config.YML": "interval: 1h", "gpu.yaml": "minAge: 7d", "a.yaml": "", "other.yaml": "wrong"}
	chosen, err := choose(data, []string{"gpu", "a"})
	var names []string
	for _, settings := range chosen {
		names = append(names, settings.Name)
	}
	if got := strings.Join(names, " "); err != nil || got != "Config.YML a.yaml gpu.yaml" {
		t.Errorf("got %q, %v", got, err)
	}
	if err := Check(data); err == nil || !strings.Contains(err.Error(), "ConfigMap/other.yaml:1") {
		t.Errorf("the whole ConfigMap: %v", err)
	}
	// This is what kubectl create configmap --from-literal makes.
	if _, err := choose(map[string]string{"image": "registry.example/os"}, nil); err == nil || !strings.Contains(err.Error(), "name the key config.yaml") {
		t.Errorf("a key that is no file's name: %v", err)
	}
}
