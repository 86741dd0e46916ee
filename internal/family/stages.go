package family

import (
	"slices"
	"strings"
)

// UpgradeStagesIn lists the UpgradeStages that a cloud-config file defines, given its lines without indentation.
// It looks only at keys, because the file may be a template that is not yet valid YAML.
func (f Family) UpgradeStagesIn(lines []string) (found []string) {
	for _, line := range lines {
		key, _, isKey := strings.Cut(line, ":")
		key = strings.Trim(key, `"' `)
		if isKey && slices.Contains(f.UpgradeStages, mainStage(key)) && !slices.Contains(found, key) {
			found = append(found, key)
		}
	}
	return found
}

// mainStage removes ".before" or ".after", which each stage can have.
func mainStage(name string) string {
	return strings.TrimSuffix(strings.TrimSuffix(name, ".before"), ".after")
}
