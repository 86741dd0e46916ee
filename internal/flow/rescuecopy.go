package flow

import (
	"fmt"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/persist/rescue"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// checkRescueCopy says what the node would lack if it lost its data partition.
func checkRescueCopy(s *session, d *state.Deployment) []api.Finding {
	const check, mostNamed = finding.RescueCopy, 20
	data, err := s.openData()
	if err != nil || !data.HasEtc(d.Info.ID) {
		return nil // other checks report that
	}
	lacking, err := rescue.Of(data, s.boot).Lacks(d.Info.ID)
	if err != nil {
		return []api.Finding{finding.Warning(check, "the rescue copy cannot be made: "+err.Error(), "mend what the message names; the copy on the boot partition stays as it is")}
	}
	if len(lacking) == 0 {
		return nil
	}
	names := strings.Join(lacking[:min(len(lacking), mostNamed)], ", ")
	if len(lacking) > mostNamed {
		names += fmt.Sprintf(" and %d more", len(lacking)-mostNamed)
	}
	return []api.Finding{finding.Warning(check, "the rescue copy lacks these files, so a boot without the data partition would lack them too: "+text.Line(names),
		"keep a backup of them; the copy holds 2 MiB of changes to /etc, and 2 MiB of .ssh/authorized_keys from /root and the homes in /home")}
}
