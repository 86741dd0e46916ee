package api

// Check is the answer of `osupgrade check --json`.
type Check struct {
	// Available is true if an upgrade to the image has something to do.
	Available bool `json:"available"`
	// Outcome is Available or Unchanged, or Refused together with an error. Programs match on it and on Reason.
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	Message string  `json:"message"`

	Image  string `json:"image"`
	Digest string `json:"digest"`
	// FromVersion is the version of the current system, and Version that of the image. VersionFrom says where Version
	// comes from: "node" if this node has had the image, else "label" or "tag". The image's os-release may say
	// otherwise, but reading it would need a layer.
	FromVersion string   `json:"fromVersion"`
	Version     string   `json:"version"`
	VersionFrom string   `json:"versionFrom,omitempty"`
	Signed      bool     `json:"signed"`
	Signers     []string `json:"signers"`
	// Fetch is what the upgrade is expected to download, and Size is the size of all layers, both in bytes.
	Fetch int64 `json:"fetch"`
	Size  int64 `json:"size"`
	// FetchAtMost is an upper bound, which holds even if no file of the node can be reused and every delta fails.
	FetchAtMost int64 `json:"fetchAtMost"`
	// Delta says that Fetch assumes a delta. If the delta fails, its layers are fetched too.
	Delta bool `json:"delta,omitempty"`
	// Deployment is set if the image is staged or armed already.
	Deployment int `json:"deployment,omitempty"`
}
