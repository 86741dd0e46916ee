package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/persist/rescue"
	"github.com/osupgrade/osupgrade/internal/persist/room"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Doctor says whether the node can upgrade and fall back. It writes nothing.
func (n *Node) Doctor(ctx context.Context) ([]api.Finding, error) {
	var installed time.Time
	findings, err := with(ctx, n, machine.Read, func(s *session) ([]api.Finding, error) {
		installed = s.Current().Info.Created
		return usableRemedies(s, slices.Concat(s.repairer.Loader.Findings(), reviewLoader(s), []api.Finding{
			finding.Of(finding.BootFiles, errors.Join(s.faults...), "grub.cfg, grubenv and the records are whole", "osupgrade repair"),
			checkNext(s), checkSystem(&s.State), checkFallback(&s.State),
		}, checkData(s), checkDeploymentInUse(s), checkConfig(s), reviewSettings(s), reviewPrograms(s), checkLayout(s))), nil
	})
	if kind, _ := fault.Of(err); err != nil && kind == fault.Failed && ctx.Err() == nil {
		return append(findings, finding.Fault(finding.Disk, err.Error(), "do as the message says; if it names nothing to do, run osupgrade repair")), nil
	} else if err != nil {
		return nil, err
	}
	if !n.Offline() {
		findings = append(findings, n.Host.Reports.Findings(ctx, installed)...)
	}
	return findings, nil
}

func checkLayout(s *session) (findings []api.Finding) {
	for _, check := range s.repairer.Checks {
		findings = append(findings, check()...)
	}
	return findings
}

// checkOrder reports a fault unless GRUB is known to start the system that the state expects.
func checkOrder(s *session) []api.Finding {
	switch {
	case s.storeErr != nil:
		return []api.Finding{finding.Fault(finding.NextBoot, s.storeErr.Error(), "osupgrade repair; if that fails, mend or replace the disk")}
	case s.starts == nil:
		return []api.Finding{finding.Fault(finding.NextBoot, "GRUB would find nothing to start", "osupgrade upgrade --reinstall, before any reboot")}
	case s.starts != s.Next():
		return []api.Finding{finding.Fault(finding.NextBoot, fmt.Sprintf("a command was cut short, and GRUB still starts %s in place of %s", s.starts, s.Next()), "osupgrade repair")}
	}
	return nil
}

// checkNext says what GRUB will do.
func checkNext(s *session) api.Finding {
	switch trial, faults := s.Find(s.Order.Trial), checkOrder(s); {
	case len(faults) > 0:
		return faults[0]
	case trial != nil && trial != s.Current() && trial.Damaged() != nil:
		return finding.Fault(finding.NextBoot, fmt.Sprintf("GRUB starts %s, and the trial of %v", s.starts, trial.Damaged()), s.UpgradeCommand(trial)+" writes it anew")
	case s.starts.Damaged() != nil:
		return finding.Fault(finding.NextBoot, fmt.Sprintf("GRUB starts it, but %v", s.starts.Damaged()), "osupgrade repair, before any reboot")
	case s.starts == trial:
		return finding.OK(finding.NextBoot, fmt.Sprintf("GRUB tries %s, and falls back to %s", trial, s.Default()))
	}
	return finding.OK(finding.NextBoot, "GRUB starts "+s.starts.String())
}

func checkSystem(s *state.State) api.Finding {
	switch d := s.InUse(); {
	case d.Damaged() != nil:
		return finding.Fault(finding.System, d.Damaged().Error(), "osupgrade upgrade --reinstall, or osupgrade rollback")
	case s.Phase(d) == state.Trial:
		return finding.Warning(finding.System, d.String()+" is on trial", "wait, or run osupgrade confirm to see which check holds it up")
	case s.Phase(d) == state.Failed:
		return finding.Fault(finding.System, d.String()+" is running but has failed", "reboot")
	default:
		return finding.OK(finding.System, d.String()+" is good and can boot")
	}
}

func checkFallback(s *state.State) api.Finding {
	var damage error
	for _, id := range s.Order.Good {
		if d := s.Find(id); d != s.InUse() {
			if damage = d.Damaged(); damage == nil {
				return finding.OK(finding.Fallback, d.String()+" can boot")
			}
		}
	}
	return finding.Of(finding.Fallback, damage, "an upgrade falls back to the current system; there is no older one", "the next upgrade leaves a whole one, and so does osupgrade upgrade --reinstall")
}

func checkData(s *session) []api.Finding {
	data, err := s.openData()
	if err != nil {
		return []api.Finding{finding.Fault(finding.Data, err.Error(), "osupgrade repair --data, and reboot")}
	}
	findings := []api.Finding{finding.Of(finding.Data, room.Check(data), "the data partition has room", "make room under /var or /home")}
	asides, err := aside.On(data).List(&s.State)
	if err != nil {
		findings = append(findings, finding.Fault(finding.SetAside, err.Error(), "osupgrade repair --data, and reboot"))
	}
	for _, aside := range asides {
		findings = append(findings, asideFinding(aside))
	}
	return findings
}

func checkDeploymentInUse(s *session) []api.Finding {
	d := s.DeploymentInUse()
	if d == nil {
		return nil
	}
	return append(checkRescueCopy(s, d), checkState(d)...)
}

// checkState warns of held-back files, and of usual paths that are not shared.
func checkState(d *state.Deployment) (findings []api.Finding) {
	if d.HeldBack > 0 {
		findings = append(findings, finding.Warning(finding.HeldBack, fmt.Sprintf("this node's version stays at %d paths that the image has changed", d.HeldBack),
			"osupgrade diff --local lists them, and says how to choose a version"))
	}
	missing := slices.DeleteFunc(slices.Clone(deployment.UsualPaths), func(name string) bool { return slices.Contains(d.Info.Persist, name) })
	if d.Info.Defaults == 0 && len(missing) > 0 {
		findings = append(findings, finding.Warning(finding.Persist, "kubelet, k3s, RKE2 and installers cannot write to "+strings.Join(missing, ", "),
			"if this node needs them, add them to persist: the next upgrade applies that"))
	}
	return findings
}

func checkConfig(s *session) []api.Finding {
	if _, err := s.openData(); err != nil && s.node.Offline() {
		return nil // checkData says why there is no /etc to read
	}
	c, _, err := s.config()
	if err != nil {
		return []api.Finding{finding.Fault(finding.Config, err.Error(), "correct that file, and run osupgrade doctor again")}
	}
	var missing error
	for _, file := range append([]string{c.Trust.Policy, c.AuthFile}, c.Trust.Keys...) {
		if _, err := os.Stat(file); file != "" {
			missing = errors.Join(missing, err)
		}
	}
	valid := finding.Of(finding.Config, missing, "the configuration is valid", "restore the file, or change the configuration")
	return append([]api.Finding{valid}, checkTrust(&s.State, c)...)
}

func checkTrust(s *state.State, c config.Config) []api.Finding {
	switch d, err := s.Deployment(s.Current().Info.ID), rescue.CheckTrustLock(c); {
	case err != nil:
		return []api.Finding{finding.Fault(finding.Trust, err.Error(), "restore the trust settings")}
	case d == nil:
		return nil // the current system came from no image
	case len(d.Info.Signers) == 0:
		return []api.Finding{finding.Warning(finding.Trust, "the current system's image was not verified", "sign the images, and set trust.keys")}
	}
	return []api.Finding{finding.OK(finding.Trust, "the current system's signature was verified")}
}
