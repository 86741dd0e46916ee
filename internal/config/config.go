// Package config reads osupgrade's configuration: one file and a directory of
// drop-ins, in YAML.
package config

import (
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Config is what is in effect. docs/configuration.md describes each key.
type Config struct {
	Image     string
	Channel   Channel
	Interval  time.Duration
	MinAge    time.Duration
	Trust     Trust
	TLSVerify bool
	AuthFile  string
	// KernelArgs and Persist are nil when no file sets them.
	KernelArgs []string
	Persist    []string
	Follow     []string
	Keep       int
	LimitRate  int64
	Workers    int
	LowMemory  bool
	Health     Health
	Reboot     Reboot
	Metrics    Metrics
	Proxy      Proxy

	// origins lists the places that set each key. The last one is in effect.
	origins map[string][]place
	// unread lists the files that look like configuration, and are not read.
	unread []string
	// own is what the node's own files track. It is set once a cluster's settings override them.
	own *Tracked
	// insecureRegistry is the registry that `tlsVerify: false` applies to, or "".
	insecureRegistry string
	// policyRoot is the root whose /usr holds the policy, if the node is not the running system.
	policyRoot string
	flags      flags
}

// Channel is an Elemental channel to follow in place of Image.
type Channel struct {
	URL   string
	Image string
	// Name and Version are shell patterns that an entry must match.
	Name    string
	Version string
}

// Source is where the channel is served, or "" if none is followed.
func (c Channel) Source() string { return c.URL + c.Image }

// String is Source without the parts of a URL that may be secret.
func (c Channel) String() string {
	if u, err := url.Parse(c.URL); err == nil && c.URL != "" {
		u.User, u.RawQuery = nil, ""
		return u.String()
	}
	return c.Image
}

// Health says what a trial must achieve, and by when.
type Health struct {
	Timeout time.Duration
	// Units must be active. Ignore holds shell patterns for what a trial need not bring back.
	Units, Ignore []string
}

// Coordinator names a way to agree on a reboot.
type Coordinator string

// The coordinators.
const (
	CoordinatorNone       Coordinator = "none"
	CoordinatorKubernetes Coordinator = "kubernetes"
	CoordinatorFlatcar    Coordinator = "flatcar"
	CoordinatorFleetLock  Coordinator = "fleetlock"
	CoordinatorKured      Coordinator = "kured"
)

// UsesKubernetes reports whether the coordinator talks to an API server.
func (c Coordinator) UsesKubernetes() bool {
	return c == CoordinatorKubernetes || c == CoordinatorFlatcar
}

// Reboot says when and how the node reboots.
type Reboot struct {
	Coordinator Coordinator
	Schedule    reboot.Schedule
	Kubernetes  Kubernetes
	Drain       Drain
	Flatcar     Flatcar
	FleetLock   FleetLock
	Kured       Kured
}

// Kubernetes locates the node in its cluster. The flatcar coordinator uses Kubeconfig and Node too.
type Kubernetes struct {
	Kubeconfig     string
	Node           string
	Namespace      string
	Group          string
	MaxUnavailable int
	After          []string
	Soak           time.Duration
	// Handover is the directory in which the cluster has left a token, or "".
	Handover string
}

// Drain says how pods leave the node.
type Drain struct {
	Enabled                        bool
	Timeout                        time.Duration
	Force                          bool
	DeleteEmptyDirData             bool
	Taint                          bool
	PodSelector, NamespaceSelector string
}

// Flatcar selects the update operator.
type Flatcar struct{ Prefix string }

// FleetLock locates the lock server.
type FleetLock struct{ URL, Group, ID string }

// Kured locates the file that kured watches.
type Kured struct{ Sentinel string }

// Metrics says where the agent publishes its metrics, if anywhere.
type Metrics struct{ Listen, Textfile string }

// Proxy replaces the proxy environment variables, which the agent and the job do not inherit from a shell.
type Proxy struct{ HTTP, HTTPS, NoProxy string }

// Default is the configuration of a node without any file.
func Default() Config {
	return Config{
		TLSVerify: true,
		Keep:      3,
		Health:    Health{Timeout: 10 * time.Minute},
		Reboot: Reboot{
			Coordinator: CoordinatorNone,
			Schedule:    reboot.Schedule{Zone: time.UTC},
			Kubernetes:  Kubernetes{Kubeconfig: "/etc/osupgrade/kubeconfig", Namespace: "osupgrade", Group: "default", MaxUnavailable: 1},
			Drain:       Drain{Enabled: true, Timeout: 10 * time.Minute, DeleteEmptyDirData: true},
			Flatcar:     Flatcar{Prefix: "flatcar-linux-update.v1.flatcar-linux.net/"},
			FleetLock:   FleetLock{Group: "default"},
			Kured:       Kured{Sentinel: "/run/reboot-required"},
		},
	}
}

// ApplyProxy sets the proxy variables that the process does not have. Call it
// before the first request: net/http reads them once.
func (c Config) ApplyProxy() {
	for name, value := range map[string]string{"HTTP_PROXY": c.Proxy.HTTP, "HTTPS_PROXY": c.Proxy.HTTPS, "NO_PROXY": c.Proxy.NoProxy} {
		if value != "" && os.Getenv(name) == "" && os.Getenv(strings.ToLower(name)) == "" {
			// Only a NUL makes this fail, and loading refuses those.
			_ = os.Setenv(name, value)
		}
	}
}
