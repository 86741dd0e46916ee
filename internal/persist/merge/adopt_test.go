package merge

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestAReplaceThatIsKilledAndRunAgainOutlastsTheNextBoot(t *testing.T) {
	dir := t.TempDir()
	a := Asides{Dir: dir + "/aside", Draft: dir + "/draft", Counter: dir + "/counter", Etc: func(int) string { return dir + "/etc" }}
	testenv.Check(t, errors.Join(os.Mkdir(dir+"/etc", 0o755), os.WriteFile(dir+"/etc/conf", []byte("the node's"), 0o644), os.WriteFile(dir+"/source", []byte("carried"), 0o644)))

	killed := make(chan struct{})
	afterStep = runtime.Goexit
	go func() {
		defer close(killed)
		t.Errorf("it was not killed: %v", a.Replace(2, "/etc/conf", dir+"/source"))
	}()
	<-killed
	afterStep = func() {}

	testenv.Check(t, errors.Join(a.Replace(2, "/etc/conf", dir+"/source"), a.Recover()))
	if got, err := os.ReadFile(dir + "/etc/conf"); string(got) != "carried" {
		t.Errorf("the node has %q, %v", got, err)
	}
}
