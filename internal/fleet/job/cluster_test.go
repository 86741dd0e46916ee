package job

import (
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/handover"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

func TestAPlansVersionIsNotTakenFromAnotherRepositoryThatTheConfigMapNames(t *testing.T) {
	m := newMachine(t)
	m.registry.Push(t, "os-other:2.0", testimage.OS("2.0"))
	source := config.Source{File: t.TempDir() + "/config.yaml", Handover: t.TempDir()}
	testenv.Check(t, os.WriteFile(source.File, []byte("tlsVerify: false\nimage: "+m.repo+":1.0"), 0o644))
	testenv.Check(t, handover.Write(source.Handover, handover.Record{Settings: []handover.Settings{{Name: "config.yaml", YAML: "image: " + m.repo + "-other"}}}))
	m.worker.Config = func() (config.Config, error) { return config.Load(source) }
	m.wantQuietly(Request{Tag: "2.0"}, 3, "policy")
	m.wantState(0, "*1:good")
}
