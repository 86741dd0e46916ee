package reboot

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestNothingThatThisTreeImportsImportsItBack(t *testing.T) {
	const tree = "github.com/osupgrade/osupgrade/pkg/reboot"
	out, err := exec.Command("go", "list", "-deps", "-f", "{{.ImportPath}} {{.Imports}}", "./...").Output()
	testenv.Check(t, err)
	if !strings.Contains(string(out), tree+"/kubernetes ") {
		t.Fatalf("the coordinators are not listed:\n%s", out)
	}
	for line := range strings.Lines(string(out)) {
		if name, imports, _ := strings.Cut(line, " "); !strings.HasPrefix(name, tree) && strings.Contains(imports, tree) {
			t.Errorf("%s imports pkg/reboot, which depends on it", name)
		}
	}
}
