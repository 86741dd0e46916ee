package daemonset

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/handover"
)

// ConfigMap is the name of the ConfigMap with the settings.
const ConfigMap = "osupgrade"

// forAll names the key that every node gets. Each other key is for the nodes of one role.
const forAll = "config"

// choose selects the settings for a node, and validates them.
func choose(data map[string]string, roles []string) (chosen []handover.Settings, err error) {
	for _, key := range slices.Sorted(maps.Keys(data)) {
		role, ok := roleOf(key)
		settings := handover.Settings{Name: key, YAML: data[key]}
		switch {
		case !ok:
			err = fmt.Errorf("ConfigMap/%s: name the key config.yaml, or ROLE.yaml for the Nodes with the label node-role.kubernetes.io/ROLE", key)
		case role == forAll:
			chosen = slices.Insert(chosen, 0, settings)
		case slices.Contains(roles, role):
			chosen = append(chosen, settings)
		}
	}
	return chosen, errors.Join(err, config.CheckCluster(chosen))
}

func roleOf(key string) (role string, ok bool) {
	key = strings.ToLower(key)
	extension := path.Ext(key)
	return strings.TrimSuffix(key, extension), extension == ".yaml" || extension == ".yml"
}

// Check validates a ConfigMap's data as the nodes would, and returns the first error.
func Check(data map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(data)) {
		role, _ := roleOf(key)
		if _, err := choose(data, []string{role}); err != nil {
			return err
		}
	}
	return nil
}
