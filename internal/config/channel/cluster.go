package channel

import (
	"cmp"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/source/imagefile"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// CheckClusterImage refuses a ConfigMap's image that could make anyone who may edit the ConfigMap root on the
// node. Unless the trust settings restrict the image, it must be in the repository that the node's own files
// track, or else in the running system's repository.
func CheckClusterImage(c config.Config, trust image.Trust, running Running) error {
	own := c.Own()
	if c.Image == own.Image && c.Channel == own.Channel {
		return nil
	}
	if own.Channel.Source() != "" {
		own.Image = ""
	}
	tracked := cmp.Or(imagefile.RepositoryOf(own.Image), imagefile.RepositoryOf(running.Image))
	if c.Image == "" || tracked != "" && imagefile.RepositoryOf(c.Image) == tracked {
		return nil
	}
	if restricted, err := trust.Restricts(c.Image); restricted || err != nil {
		return err
	}
	return fault.Refused.Errorf(reason.Policy,
		"the cluster names %s, but this node requires no signature for that image, and so accepts images only from the repository that it tracks (%s): correct the ConfigMap, or set trust.keys or image under /etc/osupgrade on the node",
		c.Image, cmp.Or(tracked, "none"))
}
