package config

// Trust says whose signature an image needs.
type Trust struct {
	Keys    []string   `yaml:"keys,omitempty"`
	Policy  string     `yaml:"policy,omitempty"`
	Keyless []Identity `yaml:"keyless,omitempty"`
}

// Identity is a signer without a key of their own.
type Identity struct {
	Issuer      string `yaml:"issuer"`
	Identity    string `yaml:"identity"`
	TrustedRoot string `yaml:"trustedRoot"`
}
