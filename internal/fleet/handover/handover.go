// Package handover defines the files that the DaemonSet's pod leaves on the host for the agent: a token, the API
// server's addresses, and the cluster's settings. They are on disk, because the agent needs them even in a boot
// where no pod starts.
package handover

import (
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Dir is the directory on the host.
const Dir = "/var/lib/osupgrade/cluster"

// Record holds everything but the token.
type Record struct {
	Format    int    `json:"format"`
	Node      string `json:"node"`
	Namespace string `json:"namespace"`
	// Service is the host and port that pods use. It works only while kube-proxy or its like is running. Endpoints are
	// the API servers behind it.
	Service   string   `json:"service"`
	Endpoints []string `json:"endpoints"`
	CA        string   `json:"ca"`
	// Settings are read in order.
	Settings []Settings `json:"settings"`
}

// Settings is one key of the ConfigMap.
type Settings struct {
	Name string `json:"name"`
	YAML string `json:"yaml"`
}

// File returns the path of the Record.
func File(dir string) string { return filepath.Join(dir, "cluster.json") }

// TokenFile returns the path of the token, which only root can read.
func TokenFile(dir string) string { return filepath.Join(dir, "token") }

// Read returns fs.ErrNotExist if no pod has written a handover on this node.
func Read(dir string) (Record, error) { return record.Load[Record](File(dir)) }

// Write skips the write if nothing has changed, because each change makes the agent reload its configuration.
func Write(dir string, r Record) error {
	r.Format = record.Format
	if old, err := Read(dir); err == nil && record.Same(old, r) {
		return nil
	}
	return record.Save(File(dir), r)
}
