// Package vm is the harness for stories told on real boots: it publishes releases
// of a stock Debian in a real registry, installs one on a disk, and runs that
// under QEMU.
package vm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// RegistryName is the lab's registry, for host and guests alike: on each, a
// registries.conf says where it is.
const RegistryName = "registry.example"

// Long skips a story unless OSUPGRADE_VM=all, which "make test-all" sets.
// tests/cmd/stories recognises such a skip by its message.
func Long(tb testing.TB) {
	tb.Helper()
	if os.Getenv("OSUPGRADE_VM") != "all" {
		tb.Skip("a long story: make test-all runs it")
	}
}

// Lab is a registry, and the releases and nodes that go with it.
type Lab struct {
	Registry *testimage.Registry

	tb     testing.TB
	root   debian.Recipe
	binary string
	env    []string
}

// NewLab starts a lab whose releases are built on the given root. It skips the
// test under go test -short.
func NewLab(tb testing.TB, root debian.Recipe) *Lab {
	tb.Helper()
	if testing.Short() {
		tb.Skip("boots a VM")
	}
	testenv.NeedRoot(tb)
	testenv.Need(tb, "mmdebstrap", "qemu-system-x86_64")
	l := &Lab{Registry: testimage.StartRegistry(tb), tb: tb, root: root, binary: testenv.Binary(tb)}
	conf := filepath.Join(tb.TempDir(), "registries.conf")
	testenv.Check(tb, os.WriteFile(conf, []byte(registriesConf(l.Registry.Host)), 0o644))
	l.env = append(os.Environ(), "CONTAINERS_REGISTRIES_CONF="+conf)
	return l
}

func registriesConf(location string) string {
	return fmt.Sprintf("[[registry]]\nprefix = %q\nlocation = %q\ninsecure = true\n", RegistryName, location)
}

// Binary is the osupgrade that the lab runs.
func (l *Lab) Binary() string { return l.binary }

// UseBinary makes the lab run, and so install, another build of osupgrade.
func (l *Lab) UseBinary(path string) { l.binary = path }

// UseRoot makes the lab build its further releases on another root.
func (l *Lab) UseRoot(root debian.Recipe) { l.root = root }

// Result is how a command ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

func (r Result) String() string { return fmt.Sprintf("exit %d\n%s%s", r.Code, r.Stdout, r.Stderr) }

// Osupgrade runs osupgrade on the host.
func (l *Lab) Osupgrade(args ...string) Result {
	l.tb.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.Command(l.binary, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = l.env, &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testenv.Check(l.tb, err)
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}
