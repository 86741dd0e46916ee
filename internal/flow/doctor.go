package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Level says how much a finding matters.
type Level string

// A fault keeps the node from upgrading or from falling back. A warning does not.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Fault   Level = "fault"
)

// Finding is the answer of one of doctor's checks.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

func judged(check string, err error, fine, remedy string) Finding {
	if err != nil {
		return Finding{check, Fault, err.Error(), remedy}
	}
	return Finding{Check: check, Level: OK, Message: fine}
}

// Doctor says whether the node can upgrade and fall back. It writes nothing.
func (n *Node) Doctor(ctx context.Context) ([]Finding, error) {
	findings, err := with(ctx, n, study, func(h *hold) ([]Finding, error) {
		_, mkfsErr := tool.Mke2fs.Path()
		findings := append(h.checkBootCode(),
			judged("boot-files", errors.Join(h.faults...), "grub.cfg, grubenv and the records are whole", "osupgrade repair"),
			h.checkNext(), h.checkCurrent(), h.checkFallback(), h.checkData(),
			judged("tools", mkfsErr, "mke2fs is there", "install e2fsprogs, or work from a rescue system that has it"),
		)
		findings = append(findings, h.checkConfig()...)
		findings = append(findings, h.checkAsides()...)
		if h.store.Shares() {
			findings = append(findings, h.checkPool())
		}
		if h.online() {
			findings = append(findings, judged("clone", CheckClones(h.disk), "no clone of the disk is attached", "detach the clone, and reboot"),
				h.checkClock(), checkWatchdog())
		}
		return findings, nil
	})
	if err == nil && n.Disk == "" {
		findings = append(findings, checkHealth(ctx))
	}
	if kind, _ := fault.Of(err); err != nil && kind == fault.Failed && ctx.Err() == nil {
		return append(findings, judged("disk", err, "", "osupgrade repair; if that fails, osupgrade install")), nil
	}
	return findings, err
}

// checkNext says what GRUB will do.
func (h *hold) checkNext() Finding {
	trial := h.Find(h.Order.Trial)
	switch {
	case h.unscanned != nil:
		return judged("next-boot", h.unscanned, "", "mend or replace the disk")
	case h.starts == nil:
		return Finding{"next-boot", Fault, "GRUB would find nothing to start", "osupgrade upgrade --reinstall, before any reboot"}
	case h.starts != h.Next():
		return Finding{"next-boot", Fault, "a command was cut short, and GRUB still starts " + describe(h.starts), "osupgrade repair"}
	case trial != nil && trial != h.Current() && damaged(trial) != nil:
		return judged("next-boot", fmt.Errorf("GRUB starts %s, and the trial of %w", describe(h.starts), damaged(trial)), "", "osupgrade upgrade writes it anew")
	case damaged(h.starts) != nil:
		return judged("next-boot", fmt.Errorf("GRUB starts it, but %w", damaged(h.starts)), "", "osupgrade repair, before any reboot")
	case h.starts == trial:
		return judged("next-boot", nil, "GRUB tries "+describe(trial)+", and falls back to "+describe(h.Default()), "")
	}
	return judged("next-boot", nil, "GRUB starts "+describe(h.starts), "")
}

func (h *hold) checkCurrent() Finding {
	d := h.InUse()
	if err := damaged(d); err != nil {
		return judged("system", err, "", "osupgrade upgrade --reinstall, or osupgrade rollback")
	}
	switch h.Phase(d) {
	case state.Trial:
		return Finding{"system", Warning, describe(d) + " is on trial", "wait, or run osupgrade confirm to see which check holds it up"}
	case state.Failed:
		return Finding{"system", Fault, describe(d) + " is running but has failed", "reboot"}
	}
	return judged("system", nil, describe(d)+" is good and can boot", "")
}

func (h *hold) checkFallback() Finding {
	var damage error
	for _, id := range h.Order.Good {
		if d := h.Find(id); d != h.InUse() {
			if damage = damaged(d); damage == nil {
				return judged("fallback", nil, describe(d)+" can boot", "")
			}
		}
	}
	if damage != nil {
		return judged("fallback", damage, "", "osupgrade upgrade, or upgrade --reinstall, leaves a whole one")
	}
	return judged("fallback", nil, "an upgrade falls back to the current system; there is no older one", "")
}

func (h *hold) checkData() Finding {
	if err := h.mountData(); err != nil {
		return judged("data", err, "", "osupgrade repair --data, and reboot")
	}
	return judged("data", h.data.Room(), "the data partition has room", "make room under /var or /home")
}

func (h *hold) checkAsides() (findings []Finding) {
	asides, _ := h.asides() // checkData tells of an error
	for _, aside := range asides {
		findings = append(findings, Finding{"set-aside", Warning, "an /etc that this node has used is set aside as " + aside.Name,
			fmt.Sprintf("osupgrade repair --use-etc %s, or osupgrade prune --drop-etc %[1]s", aside.Name)})
	}
	return findings
}

func (h *hold) checkConfig() []Finding {
	c, err := h.config()
	if err != nil {
		return []Finding{judged("config", err, "", "mend that file; osupgrade config checks it")}
	}
	trust := judged("trust", nil, "the current system's signature was verified", "")
	if len(h.Current().Info.Signers) == 0 {
		trust = Finding{"trust", Warning, "the current system's image was not verified", "sign the images, and set trust.keys"}
	}
	if err := trustLocked(c); err != nil {
		trust = judged("trust", err, "", "restore the trust settings")
	}
	var missing error
	for _, file := range append([]string{c.Trust.Policy, c.AuthFile}, c.Trust.Keys...) {
		if _, err := os.Stat(file); file != "" {
			missing = errors.Join(missing, err)
		}
	}
	return []Finding{judged("config", missing, "the configuration is valid", "restore the file, or change the configuration"), trust}
}

func (h *hold) checkPool() Finding {
	root, err := h.store.Root(h.Current().Place)
	var st unix.Statfs_t
	if err == nil {
		err = unix.Statfs(root, &st)
	}
	free := int64(st.Bavail) * st.Bsize
	if err == nil && free < 64<<20 {
		err = fmt.Errorf("the pool has only %s free", text.Bytes(free))
	}
	return judged("pool", err, "the pool has "+text.Bytes(free)+" free", "osupgrade prune --keep 1")
}

func (h *hold) checkClock() Finding {
	if created := h.Current().Info.Created; h.Now.Before(created.Add(-24 * time.Hour)) {
		return Finding{"clock", Warning, "the clock says " + h.Now.Format(time.DateOnly) + ", before this system was installed", "set it, or certificates will be refused"}
	}
	return judged("clock", nil, "the clock is plausible", "")
}

func checkWatchdog() Finding {
	// To open the device would be to arm it.
	if _, err := os.Stat("/sys/class/watchdog/watchdog0"); err != nil {
		return Finding{"watchdog", Warning, "there is no watchdog, so a trial whose kernel hangs needs a power cycle", "enable one in the firmware, and put its driver in the image"}
	}
	return judged("watchdog", nil, "a watchdog guards trials", "")
}
