package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/fleet/handover"
)

// fromCluster reports whether a ConfigMap may set the key. Nothing that decides
// what is trusted, or that names a file, is among them.
func fromCluster(key string) bool {
	switch key {
	case "image", "interval", "minAge", "reboot.windows", "reboot.timeZone",
		"reboot.kubernetes.group", "reboot.kubernetes.maxUnavailable", "reboot.kubernetes.after", "reboot.kubernetes.soak":
		return true
	}
	return strings.HasPrefix(key, "reboot.drain.")
}

// join applies the cluster's settings in dir on top of the node's files, unless those files
// choose another coordinator.
func (c *Config) join(dir string) error {
	chosen := len(c.origins["reboot.coordinator"]) > 0
	if dir == "" || chosen && c.Reboot.Coordinator != CoordinatorKubernetes {
		return nil
	}
	given, err := handover.Read(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the cluster's settings in %s: %w; delete the DaemonSet's pod on this node, and its replacement writes them again", dir, err)
	}
	k := &c.Reboot.Kubernetes
	unlessSet := func(key string, set func()) {
		if len(c.origins[key]) == 0 {
			set()
			c.origins[key] = []place{{file: handover.File(dir)}}
		}
	}
	unlessSet("reboot.coordinator", func() { c.Reboot.Coordinator = CoordinatorKubernetes })
	unlessSet("reboot.kubernetes.node", func() { k.Node = given.Node })
	unlessSet("reboot.kubernetes.namespace", func() { k.Namespace = given.Namespace })
	if len(c.origins["reboot.kubernetes.kubeconfig"]) == 0 && absent(k.Kubeconfig) {
		k.Handover = dir
	}
	c.own = new(c.Own())
	return c.applyCluster(given.Settings)
}

// Tracked is what a node follows: the channel if there is one, and else the image.
type Tracked struct {
	Image   string
	Channel Channel
}

// Own returns what the node's own files track, ignoring the cluster's settings.
func (c Config) Own() Tracked {
	if c.own != nil {
		return *c.own
	}
	return Tracked{c.Image, c.Channel}
}

func (c *Config) applyCluster(all []handover.Settings) error {
	for _, settings := range all {
		name, data := "ConfigMap/"+settings.Name, []byte(settings.YAML)
		alone := Config{origins: map[string][]place{}}
		if err := alone.apply(name, data, Source{}); err != nil {
			return err
		}
		for _, key := range slices.Sorted(maps.Keys(alone.origins)) {
			if !fromCluster(key) {
				return fmt.Errorf("%s: %s cannot come from the cluster: set it under /etc/osupgrade, in the image or on each node", alone.origins[key][0], key)
			}
		}
		if alone.Image != "" {
			// Clear the channel, which would otherwise take precedence over the image.
			c.Channel = Channel{}
		}
		if err := c.apply(name, data, Source{}); err != nil {
			return err
		}
	}
	return nil
}

// CheckCluster returns the error that a node would find in a ConfigMap's settings.
func CheckCluster(all []handover.Settings) error {
	c := Default()
	c.origins = map[string][]place{"reboot.coordinator": {{}}}
	if err := c.applyCluster(all); err != nil {
		return err
	}
	return c.checkAndLocate()
}
