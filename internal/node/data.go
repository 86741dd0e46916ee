package node

import (
	"errors"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/data"
	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// mountData is put off until it is needed, since status and rollback work without it.
func (h *hold) mountData() error {
	if h.data != "" {
		return nil
	}
	if h.online() && live.Mounted(live.Data) {
		h.data = live.Data
		return nil
	}
	if why := live.ReadFacts().Degraded; h.online() && why != "" {
		return fault.Failed.Errorf("data-unusable", "this boot runs without the data partition (%s): run osupgrade doctor", why)
	}
	if h.disk == nil {
		return errors.New("the data partition is not mounted")
	}
	mount, err := h.disk.Mount(partition.Data, h.writes())
	if err != nil {
		return fault.Failed.Errorf("data-unusable", "%w: run osupgrade repair --data", err)
	}
	h.onClose(mount.Close)
	h.data = data.Dir(mount.Path())
	return nil
}

// config is the node's own, offline too: a rescue shell must not get an image
// past the node's trust settings by having none.
func (h *hold) config() (config.Config, error) {
	if !h.online() {
		if err := h.mountData(); err != nil {
			return config.Config{}, err
		}
		id := h.Current().Info.ID
		if !h.data.Has(id) {
			return config.Config{}, fault.Failed.Errorf("data-unusable", "deployment %d has no /etc on the data partition: run osupgrade repair", id)
		}
	}
	if h.node.Config == nil {
		return config.Load(config.Source{Etc: h.etc()})
	}
	return h.node.Config(h.etc())
}

// etc stands for the node's /etc, and is "" where that is the real one.
func (h *hold) etc() string {
	if h.online() {
		return ""
	}
	return h.data.Etc(h.Current().Info.ID)
}
