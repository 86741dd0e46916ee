package health

import (
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/trust"
)

// settingsReadable fails on a system that could never upgrade again from image,
// because its configuration or its trust settings cannot be read.
func settingsReadable(source config.Source, image string) error {
	c, err := config.Load(source)
	if err != nil {
		return err
	}
	settings := trust.Settings{Keys: c.Trust.Keys, Policy: c.Trust.Policy, Etc: source.Etc}
	for _, id := range c.Trust.Keyless {
		settings.Keyless = append(settings.Keyless, trust.Identity(id))
	}
	verifier, err := trust.Load(settings)
	if err != nil {
		return err
	}
	return verifier.ReadPolicyKeys(image)
}
