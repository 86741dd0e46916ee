package flow

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

const installFile = "osupgrade/config.d/00-install.yaml"

// seeds is what an installation puts in the node's /etc.
type seeds struct {
	dir   string
	files map[string][]byte // by path below /etc
}

// seeds carries the trust settings over, with copies of the files that they
// name. Credentials are not among them: a disk image may be handed on.
func (i Installation) seeds() (seeds, error) {
	s := seeds{dir: i.Etc, files: map[string][]byte{}}
	var errs []error
	if info, err := os.Stat(i.Etc); i.Etc != "" && (err != nil || !info.IsDir()) {
		errs = append(errs, fmt.Errorf("--etc: %s is no directory", i.Etc))
	}
	carry := func(name, source string, read func(string) ([]byte, error)) string {
		content, err := read(source)
		errs = append(errs, err)
		name = "osupgrade/trust/" + name
		s.files[name] = content
		return "/etc/" + name
	}
	c := i.Config
	settings := config.Install{Image: cmp.Or(i.Track, i.Image), KernelArgs: c.KernelArgs, Persist: c.Persist}
	if c.Channel.Source() != "" {
		settings.Image = i.Track
	}
	if registry, insecure := i.insecureRegistry(); insecure {
		settings.TLSVerify = new(false)
		if registry != "" {
			s.files[config.RegistryFile(installFile)] = []byte(registry + "\n")
		}
	}
	for n, key := range c.Trust.Keys {
		settings.Trust.Keys = append(settings.Trust.Keys, carry(fmt.Sprintf("key-%d.pub", n+1), key, os.ReadFile))
	}
	for n, id := range c.Trust.Keyless {
		id.TrustedRoot = carry(fmt.Sprintf("root-%d.json", n+1), id.TrustedRoot, os.ReadFile)
		settings.Trust.Keyless = append(settings.Trust.Keyless, id)
	}
	if c.Trust.Policy != "" {
		settings.Trust.Policy = carry("policy.json", c.Trust.Policy, func(string) ([]byte, error) { return ImageOptions(c).Trust.StandalonePolicy() })
	}
	content, err := settings.Marshal()
	s.files[installFile] = content
	return s, fault.Usage.Wrap(reason.BadConfig, errors.Join(append(errs, err)...))
}

func (s seeds) write(etc string) error {
	if s.dir != "" {
		if err := merge.Seed(etc, s.dir); err != nil {
			return err
		}
	}
	for name, content := range s.files {
		if err := persist.WriteFile(etc, name, content); err != nil {
			return err
		}
	}
	return nil
}
