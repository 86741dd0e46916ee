package cli_test

import (
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestTabCompletes(t *testing.T) {
	t.Parallel()
	// The last line tells the shell what else to offer.
	const files, nothing, dirs = ":0", ":4", ":16"
	for typed, want := range map[string]string{
		"":                   "rollback status upgrade",
		"fleet ":             "resume status " + nothing,
		"--json ":            "rollback status upgrade",
		"upgrade --stage":    "--stage-only " + nothing,
		"upgrade --reboot ":  nothing,
		"upgrade --workers ": nothing,
		"install --layout ":  "ab snapshot " + nothing,
		"inspect --arch ":    "amd64 arm64 " + nothing,
		"install --etc ":     dirs,
		"status --disk ":     files,
		"status --key ":      files,
		"export os:1 ":       files,
	} {
		t.Run(typed, func(t *testing.T) {
			rig.Run(t, append([]string{"__completeNoDesc"}, strings.Split(typed, " ")...)...).Want(t, 0, want)
		})
	}
	rig.Run(t, "__complete", "").Want(t, 0, "doctor")
	rig.Run(t, "upgrade", "").Want(t, 2, "an argument is empty")
}
