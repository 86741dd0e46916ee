package flow

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/persist"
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
	h.unmountData = sync.OnceValue(mount.Close)
	h.onClose(h.unmountData)
	h.data = persist.Dir(mount.Path())
	return nil
}

// config is the node's own, offline too: a rescue shell must not get an image
// past the node's trust settings by having none.
func (h *hold) config() (config.Config, error) {
	if !h.online() {
		if err := h.mountData(); err != nil {
			return config.Config{}, err
		}
		id := h.InUse().Info.ID
		if !h.data.Has(id) {
			return config.Config{}, fault.Failed.Errorf("data-unusable", "deployment %d has no /etc on the data partition: run osupgrade repair", id)
		}
	}
	return h.node.config(h.etc())
}

func (n *Node) config(etc string) (config.Config, error) {
	if n.Config == nil {
		return config.Load(config.Source{Etc: etc})
	}
	return n.Config(etc)
}

// etc stands for the node's /etc, and is "" where that is the real one.
func (h *hold) etc() string {
	if h.online() {
		return ""
	}
	return h.data.Etc(h.InUse().Info.ID)
}

// asides lists each /etc that no deployment claims.
func (h *hold) asides() ([]persist.Aside, error) {
	if err := h.mountData(); err != nil {
		return nil, err
	}
	return h.data.Asides(h.Claimed(h.data.Has), h.Retired)
}

// earlierEtcs lists each /etc that the node may have used since the one in use,
// and whose changes nothing has carried on.
func (h *hold) earlierEtcs() (etcs []string, err error) {
	asides, err := h.asides()
	if err != nil {
		return nil, err
	}
	for _, aside := range asides {
		etcs = append(etcs, filepath.Join(string(h.data), aside.Path))
	}
	for _, d := range h.Deployments {
		if d.Info.ID > h.InUse().Info.ID && !h.Superseded(d) && h.data.Has(d.Info.ID) {
			etcs = append(etcs, h.data.Etc(d.Info.ID))
		}
	}
	return etcs, nil
}

// saveRescue needs the data partition mounted.
func (h *hold) saveRescue() error {
	earlier, err := h.earlierEtcs()
	if err != nil {
		return err
	}
	return h.data.SaveRescue(h.InUse().Info.ID, filepath.Join(h.boot, RescueFile), len(earlier) > 0)
}

// sweepData deletes the /etc of retired deployments, and sets other unclaimed ones aside.
func (h *hold) sweepData() error {
	if err := h.data.Sweep(h.Claimed(h.data.Has), h.Retired); err != nil {
		return err
	}
	h.Retired = nil
	return h.saveRecords()
}

// trustLocked fails while the node refuses every image since its settings were lost.
func trustLocked(c config.Config) error {
	if !slices.ContainsFunc(c.Trust.Keys, func(key string) bool { return strings.HasSuffix(key, persist.TrustLockKey) }) {
		return nil
	}
	return fault.Refused.Errorf("trust-lost",
		"this node's settings were lost, and may have asked for a signature: restore them and delete /etc/%s, or name a key with --key", persist.TrustLockFile)
}
