package flow

import (
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
)

// checkBlocked refuses an image that has failed here, and names the command that tries it again.
func checkBlocked(s *session, info deployment.Info, r Request) error {
	err := s.Blocked(info, r.Trigger.automatic())
	if err == nil {
		return nil
	}
	command := "osupgrade upgrade " + text.Shell(info.Image) + " --retry"
	switch {
	case r.adoptOptions != nil:
		command = "osupgrade adopt " + text.Shell(info.Image) + adoptFlags(*r.adoptOptions) + " --retry"
	case r.Trigger == Agent, r.Image == "" && !r.Reinstall:
		// To name the image would pause tracking.
		command = "osupgrade upgrade --retry"
	}
	return fmt.Errorf("%w; use a fixed image, or give this one another trial with %s", err, command)
}

func adoptFlags(w adopted.Options) (flags string) {
	for _, dir := range w.Share {
		flags += " --share " + text.Shell(dir)
	}
	for _, path := range w.Carry {
		flags += " --carry " + text.Shell(path)
	}
	return flags
}
