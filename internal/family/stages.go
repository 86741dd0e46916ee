package family

import (
	"slices"
	"strings"
)

// UpgradeStagesIn lists those of the UpgradeStages that a cloud-config file has, given its lines without
// their indentation. It goes by the keys alone, since such a file may be a template and not yet YAML.
func (f Family) UpgradeStagesIn(lines []string) (found []string) {
	for _, line := range lines {
		key, _, isKey := strings.Cut(line, ":")
		key = strings.Trim(key, `"' `)
		// Each stage also has one before it and one after it.
		stage := strings.TrimSuffix(strings.TrimSuffix(key, ".before"), ".after")
		if isKey && slices.Contains(f.UpgradeStages, stage) && !slices.Contains(found, key) {
			found = append(found, key)
		}
	}
	return found
}
