package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/osupgrade/osupgrade/internal/source/imagefile"
)

// RegistryFile returns the path of the file that names the registry for a configuration file's tlsVerify. This
// is a separate file, and not a key, because an older release refuses a key that it does not know.
func RegistryFile(file string) string {
	return strings.TrimSuffix(file, filepath.Ext(file)) + ".registry"
}

// findInsecureRegistry limits `tlsVerify: false` to the registry that the same file tracks, or that its
// RegistryFile names. So the exception does not extend to an image that a later file names.
func (c *Config) findInsecureRegistry(o Source) error {
	if c.TLSVerify {
		return nil
	}
	places := c.origins["tlsVerify"]
	file := places[len(places)-1].file
	if beside := RegistryFile(file); !absent(beside) {
		data, err := readFile(beside)
		c.insecureRegistry = strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
		if err == nil && imagefile.RegistryOf(c.insecureRegistry+"/os") != c.insecureRegistry {
			err = errors.New("it must hold one registry, such as registry.example:5000")
		}
		if err != nil {
			return fmt.Errorf("reading %s: %w", beside, err)
		}
		return nil
	}
	data, err := readFile(file)
	if err != nil {
		return fmt.Errorf("reading the configuration: %w", err)
	}
	alone := Config{origins: map[string][]place{}}
	err = alone.apply(file, data, o)
	c.insecureRegistry = alone.trackedRegistry()
	return err
}

// trackedRegistry returns the registry that the node's own files follow, or "". It ignores the
// cluster's settings.
func (c Config) trackedRegistry() string {
	own := c.Own()
	return imagefile.RegistryOf(cmp.Or(own.Channel.Image, own.Image))
}

// InsecureRegistries lists the registries that may use plain HTTP or any certificate. If named is true, the
// registry of each image on the command line may too.
func (c Config) InsecureRegistries() (registries []string, named bool) {
	if c.TLSVerify {
		return nil, false
	}
	if c.insecureRegistry != "" {
		registries = append(registries, c.insecureRegistry)
	}
	if tracked := c.trackedRegistry(); tracked != "" && (c.insecureRegistry == "" && c.flags.insecureFor == noImage || c.flags.insecureFor == trackedImage) {
		registries = append(registries, tracked)
	}
	return registries, c.flags.insecureFor == namedImage
}

// insecureFor says which image --tls-verify=false was given for.
type insecureFor int

const (
	noImage insecureFor = iota
	namedImage
	trackedImage
)

// ForInstall returns the configuration for a command that installs image. If `tlsVerify: false` is not tied to
// a registry yet, it is tied to that image's.
func (c Config) ForInstall(image string) Config {
	if c.insecureRegistry == "" && c.trackedRegistry() == "" {
		c.insecureRegistry = imagefile.RegistryOf(image)
	}
	return c
}

// ForTracked returns the configuration for a command that names no image. There --tls-verify=false applies to
// the registry that the node tracks, and not to one that a channel or the cluster names.
func (c Config) ForTracked() Config {
	if c.flags.insecureFor == namedImage && c.trackedRegistry() != "" {
		c.flags.insecureFor = trackedImage
	}
	return c
}
