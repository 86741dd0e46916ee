// Package handover is what the DaemonSet's pod leaves on the host for the agent:
// a token, the way to the API server, and the cluster's settings. It is on a
// disk, since the agent needs it in a boot in which no pod starts.
package handover

import (
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Dir is the directory on the host.
const Dir = "/var/lib/osupgrade/cluster"

// Record is all that is not secret.
type Record struct {
	Format    int    `json:"format"`
	Node      string `json:"node"`
	Namespace string `json:"namespace"`
	// Service is the host and port that pods use, which only a running pod, such
	// as kube-proxy, makes work. Endpoints are the API servers behind it.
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

// File is the Record's.
func File(dir string) string { return filepath.Join(dir, "cluster.json") }

// TokenFile is one that only root can read.
func TokenFile(dir string) string { return filepath.Join(dir, "token") }

// Read gives fs.ErrNotExist on a node that no cluster has handed anything.
func Read(dir string) (Record, error) { return record.Load[Record](File(dir)) }

// Write leaves the file alone if it says the same, since each change has the
// agent read its configuration again.
func Write(dir string, r Record) error {
	r.Format = record.Format
	if old, err := Read(dir); err == nil && record.Same(old, r) {
		return nil
	}
	return record.Save(File(dir), r)
}
