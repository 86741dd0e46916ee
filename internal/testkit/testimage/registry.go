package testimage

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Registry is a registry on loopback. It speaks plain HTTP, so clients need
// --tls-verify=false.
type Registry struct {
	Host string // 127.0.0.1:PORT
	Dir  string // its storage, if that is on disk
}

const registryConfig = `version: 0.1
log: {level: info, accesslog: {disabled: true}}
storage:
  filesystem: {rootdirectory: %q}
  delete: {enabled: true}
http: {addr: "127.0.0.1:0", secret: test}
`

// StartRegistry runs docker-registry until the test ends.
func StartRegistry(tb testing.TB) *Registry {
	tb.Helper()
	testenv.Need(tb, "docker-registry")
	dir := tb.TempDir()
	r := &Registry{Dir: filepath.Join(dir, "storage")}
	config := filepath.Join(dir, "config.yml")
	testenv.Check(tb, os.WriteFile(config, fmt.Appendf(nil, registryConfig, r.Dir), 0o644))

	cmd := exec.Command("docker-registry", "serve", config)
	// It reads REGISTRY_* variables as settings, REGISTRY_AUTH_FILE among them.
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log, err := cmd.StderrPipe()
	testenv.Check(tb, err)
	testenv.Check(tb, cmd.Start())
	tb.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})

	listening := regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)`)
	var said strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if m := listening.FindStringSubmatch(lines.Text()); m != nil {
			r.Host = m[1]
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return r
		}
		said.WriteString(lines.Text() + "\n")
	}
	tb.Fatalf("docker-registry did not start:\n%s", said.String())
	return nil
}

// Push uploads the image as repoTag, such as "os/node:1.0", and returns its
// full name.
func (r *Registry) Push(tb testing.TB, repoTag string, img Image) string {
	tb.Helper()
	return r.PushImage(tb, repoTag, img.Build(tb))
}

// PushImage is Push for an image that was built in another way.
func (r *Registry) PushImage(tb testing.TB, repoTag string, img v1.Image) string {
	tb.Helper()
	testenv.Check(tb, remote.Write(r.Ref(tb, repoTag), img))
	return r.Host + "/" + repoTag
}

// Ref names an image of this registry for go-containerregistry.
func (r *Registry) Ref(tb testing.TB, repoTag string) name.Reference {
	tb.Helper()
	ref, err := name.ParseReference(r.Host+"/"+repoTag, name.Insecure)
	testenv.Check(tb, err)
	return ref
}
