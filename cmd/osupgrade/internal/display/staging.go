package display

import (
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func (p *page) staging(s *api.Staging) {
	if s == nil {
		return
	}
	p.field("Staging", fmt.Sprintf("%s, since %s", text.Line(s.Image), when(s.Since)))
	progress := s.Step.Describe()
	if s.Total > 0 {
		progress += fmt.Sprintf(": %s of %s (%d%%)", text.Bytes(s.Done), text.Bytes(s.Total), s.Done*100/s.Total)
	}
	p.field("Progress", progress)
}
