package node_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

// standIn passes for the osupgrade on PATH.
var standIn = testimage.Program(runtime.GOARCH) + "\x00osupgrade boots format 1\x00"

// TestMain gives the examples a directory with their images in it.
func TestMain(m *testing.M) {
	if _, err := exec.LookPath("grub-mkimage"); err != nil || os.Geteuid() != 0 {
		fmt.Println("SKIPPED: these tests need root, and grub-mkimage on PATH")
		if os.Getenv("CI") != "" {
			os.Exit(1)
		}
		return
	}
	logrus.SetOutput(io.Discard)
	t := new(testing.T) // an example has none of its own
	dir, err := os.MkdirTemp("", "examples")
	testenv.Check(t, err)
	defer func() { testenv.Check(t, os.RemoveAll(dir)) }()
	testenv.Check(t, os.Chdir(dir))
	testenv.Check(t, os.WriteFile("osupgrade", []byte(standIn), 0o755))
	testenv.Check(t, os.Setenv("PATH", dir+":"+os.Getenv("PATH")))
	testimage.OS("1.4").LayoutAt(t, "os-1.4")
	testimage.OS("1.5").LayoutAt(t, "os-1.5")
	testimage.ISOCarrier(1<<20).LayoutAt(t, "installer")
	m.Run()
}
