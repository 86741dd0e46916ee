package login

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
)

// system is where somebody logs in: the running one, or the Files of one that has not booted.
type system interface {
	readFile(name string) ([]byte, error)
	stat(name string) (fs.FileInfo, error)
	glob(pattern string) []string
	// readAsSSHD gives a user's file if sshd would use it. One that is absent counts as empty.
	readAsSSHD(ctx context.Context, a attempt, name string) ([]byte, answer)
	// bySudo says whether sudo gives the user a shell as root.
	bySudo(ctx context.Context, u account, all accounts) answer
}

// running is the system that this process runs on.
type running struct{}

func (running) readFile(name string) ([]byte, error)  { return os.ReadFile(name) }
func (running) stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

func (running) glob(pattern string) []string {
	found, _ := filepath.Glob(pattern) // a malformed pattern matches nothing
	return found
}
