package config

import (
	"cmp"

	"github.com/osupgrade/osupgrade/internal/fleet/handover"
)

// Overrides are settings that take precedence over the files, as flags do. A nil or empty field
// overrides nothing.
type Overrides struct {
	// ConfigFile is read in place of the files under /etc/osupgrade.
	ConfigFile string
	// Keys replace the configured keys and keyless identities.
	Keys      []string
	Policy    string
	AuthFile  *string
	TLSVerify *bool
	LimitRate *int64
	Workers   *int
	LowMemory *bool
}

// Load reads the files and applies the overrides. If etc is set, it is used in place of /etc.
func (o Overrides) Load(etc string) (Config, error) {
	source := Source{File: o.ConfigFile}
	if o.ConfigFile == "" {
		if source.Etc = etc; etc == "" {
			source.Handover = handover.Dir
		}
	}
	c, err := Load(source)
	if len(o.Keys) > 0 {
		c.Trust.Keys, c.Trust.Keyless = o.Keys, nil
	}
	c.Trust.Policy = cmp.Or(o.Policy, c.Trust.Policy)
	c.AuthFile, c.TLSVerify = *cmp.Or(o.AuthFile, &c.AuthFile), *cmp.Or(o.TLSVerify, &c.TLSVerify)
	c.LimitRate, c.Workers, c.LowMemory = *cmp.Or(o.LimitRate, &c.LimitRate), *cmp.Or(o.Workers, &c.Workers), *cmp.Or(o.LowMemory, &c.LowMemory)
	c.flags = flags{keys: len(o.Keys) > 0, policy: o.Policy != ""}
	if o.TLSVerify != nil && !*o.TLSVerify {
		c.flags.insecureFor = namedImage
	}
	return c, err
}

// flags records which settings came from the command line, and not from the node's files.
type flags struct {
	keys, policy bool
	insecureFor  insecureFor
}
