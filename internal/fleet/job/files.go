package job

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/source/registry"
)

// fileFlags may name a Secret that is mounted in the pod, where the host cannot see it.
var fileFlags = []string{"authfile", "key", "policy"}

// maxFiles leaves room in a line for base64 and the rest of the request.
const maxFiles = maxLine / 2

// packFiles adds the content of the files that the flags name, if they exist in the pod. Other paths refer to the
// host.
func (r *Request) packFiles() error {
	size := 0
	for _, flag := range fileFlags {
		for i, path := range r.Flags[flag] {
			_, err := os.Stat(path)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if flag == "authfile" {
				if path, err = registry.FindAuthFile(path); err != nil {
					return err
				}
			}
			content, err := os.ReadFile(path)
			if err != nil {
				return fault.Usage.Errorf(reason.Usage, "--%s: %w", flag, err)
			}
			if size += len(content); size > maxFiles {
				return fault.Usage.Errorf(reason.Usage, "--%s: the pod's files are over %d KiB: keep %s on the host", flag, maxFiles>>10, path)
			}
			if r.Files == nil {
				r.Files = map[string][]byte{}
			}
			r.Flags[flag][i], r.Files[path] = path, content
		}
	}
	return nil
}

// UnpackFiles writes the pod's files below dir, and points the flags at them.
func (r *Request) UnpackFiles(dir string) error {
	for _, flag := range fileFlags {
		for i, path := range r.Flags[flag] {
			content, packed := r.Files[path]
			if !packed {
				continue
			}
			// Keep the file's name: it selects the format of credentials, and appears in errors.
			path = filepath.Join(dir, filepath.Clean("/"+path))
			err := os.MkdirAll(filepath.Dir(path), 0o700)
			if err == nil {
				err = os.WriteFile(path, content, 0o600)
			}
			if err != nil {
				return fmt.Errorf("keeping the pod's --%s: %w", flag, err)
			}
			r.Flags[flag][i] = path
		}
	}
	return nil
}
