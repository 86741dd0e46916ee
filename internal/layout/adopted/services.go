package adopted

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/host/network"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
)

// cronUnits are one service under the names that distributions give it.
var cronUnits = []string{"cron.service", "crond.service", "cronie.service"}

// isPlumbing is true of the services that every image has in a form of its own.
func isPlumbing(unit string) bool {
	return slices.Contains(network.Units, unit) || slices.Contains(sshUnits, unit) ||
		inventory.Matches("/"+unit, slices.Concat(oldSystemsUnits, []string{"systemd-*", "dbus*", "*getty@*", "user@*"})...)
}

// checkServices refuses an image that cannot run a service that the machine is there for, and enables those that it can.
func (s *Survey) checkServices(image fs.FS, uses []use) {
	node := judge.FilesOf(s.nodeFiles(image))
	for _, service := range s.running.services {
		if !service.Enabled || isPlumbing(service.Name) || slices.Contains(firewalls, service.Name) {
			continue
		}
		purpose, lack := s.purposeOf(service, uses), s.lackFor(service, node)
		switch {
		case slices.Contains(s.leftUnits, service.Name), purpose == "" && lack != "":
			s.Plan.LeftServices = appendNew(s.Plan.LeftServices, service.Name)
		case purpose == "":
			if s.old.Enables(service.Name) && !node.Enables(service.Name) {
				s.Plan.LeftServices = appendNew(s.Plan.LeftServices, service.Name)
			}
		case lack != "":
			s.unlistAsLeft(service.Name)
			s.Refuse(fault.Refused.Errorf(reason.NoService, "%s %s, and the image has no %s: install it in the image, or go on WITHOUT the service with --leave %s",
				service.Name, purpose, lack, text.Shell(service.Name)))
		default:
			s.keepRunning(service.Name, service.File, node)
		}
	}
}

func (s *Survey) unlistAsLeft(unit string) {
	s.Plan.LeftServices = slices.DeleteFunc(s.Plan.LeftServices, func(left string) bool { return left == unit })
}

// purposeOf says why a service would be missed, or gives "".
func (s *Survey) purposeOf(service health.Service, uses []use) string {
	data := slices.IndexFunc(uses, func(u use) bool { return u.by == service.Name && u.isData && !inventory.IsHousekeeping(u.path) })
	switch {
	case slices.Contains(cronUnits, service.Name):
		if s.hasCronJobs() {
			return "runs this machine's cron jobs"
		}
	case data >= 0:
		return "keeps data in " + uses[data].path
	case len(service.Ports) > 0:
		return fmt.Sprint("listens on port ", service.Ports[0])
	case subpath.Within(service.File, "/etc", "/usr/local", "/opt") && !s.system.Packages.Owns(service.File):
		return "is this machine's own service"
	}
	return ""
}

func (s *Survey) hasCronJobs() bool {
	return slices.ContainsFunc(s.carried, func(name string) bool {
		return inventory.Matches(name, "/etc/crontab", "/etc/cron.[dhwm]*", "/var/spool/cron")
	})
}

// majorVersion matches a directory such as /usr/lib/postgresql/15, whose programs alone can open that version's data.
var majorVersion = regexp.MustCompile(`^/usr/.*[/-]\d+(\.\d+)?/`)

// lackFor names what the node would need to run the service, or gives "". It leaves the files
// outside /usr to settleData, since an option can still bring them along.
func (s *Survey) lackFor(service health.Service, node judge.Files) string {
	isGenerated := path.Ext(service.File) != ".service"
	switch {
	case isGenerated && !node.Has(service.File) && unitFile(node, service.Name) == "":
		return service.File
	case !isGenerated && nameOnNode(service.Name, node) == "" && !s.isInWishedFiles(service.File):
		return "such unit"
	}
	// The image's version of a packaged unit names the image's programs.
	isCarried := s.reachesNode(service.File)
	for _, program := range []string{service.Program, service.Command} {
		if (isCarried || majorVersion.MatchString(program)) && s.system.Packages.Owns(s.resolve(program)) && !node.Has(program) {
			return program
		}
	}
	return ""
}

// nameOnNode gives the node's name for a unit of the old system, or "" if it has no such unit.
func nameOnNode(unit string, node judge.Files) string {
	names := []string{unit}
	if slices.Contains(cronUnits, unit) {
		names = append(names, cronUnits...)
	}
	if i := slices.IndexFunc(names, func(name string) bool { return unitFile(node, name) != "" }); i >= 0 {
		return names[i]
	}
	return ""
}

// keepRunning enables a unit that the node has, and refuses to run it without its settings.
func (s *Survey) keepRunning(unit, file string, node judge.Files) {
	file = s.resolve(file)
	s.enableUnitsOf(file)
	if other := nameOnNode(unit, node); other != "" && other != unit && !node.Enables(other) {
		s.enabled = append(s.enabled, other)
	}
	s.unlistAsLeft(unit)
	var lost []string
	for _, name := range s.leftSettings {
		top := topInEtc(name)
		switch packages := s.system.Packages; {
		case subpath.Within(name, s.leftPaths...), inventory.Matches(name, oldSystemsOwn...):
		case path.Base(top) == shortName(unit), len(packages[top].Owners) == 1 && packages.SamePackage(top, file):
			lost = appendNew(lost, top)
		case packages.SamePackage(name, file):
			lost = appendNew(lost, name)
		}
	}
	for _, name := range lost {
		s.Refuse(fault.Refused.Errorf(reason.ForeignSettings, "%s has settings in %s, which an image of another distribution may read differently or not at all: "+
			"copy them as they are with --carry %s, or put its settings in the image and add --leave %[3]s", unit, name, text.Shell(name)))
	}
}

// shortName gives postgresql for postgresql@15-main.service.
func shortName(unit string) string {
	name, _, _ := strings.Cut(strings.TrimSuffix(unit, path.Ext(unit)), "@")
	return name
}

// anyFirewall is the unit by which --leave gives up rules that no unit loads.
const anyFirewall = "nftables.service"

// firewalls are the units that load a machine's rules.
var firewalls = []string{anyFirewall, "ufw.service", "firewalld.service", "netfilter-persistent.service", "iptables.service", "ip6tables.service", "ferm.service", "shorewall.service"}

// rulesProgram matches the programs with which a script or a unit of the machine's own loads rules.
var rulesProgram = regexp.MustCompile(`\b(nft|iptables(-restore)?)\b`)

// keepsFirewall is false if the administrator has chosen to do without it.
func (s *Survey) keepsFirewall() bool {
	return !slices.ContainsFunc(s.leftUnits, func(unit string) bool { return slices.Contains(firewalls, unit) })
}

// checkFirewall refuses an image under which the machine would lose its firewall.
func (s *Survey) checkFirewall(image fs.FS, scripts []script) {
	node, isLoaded := judge.FilesOf(s.nodeFiles(image)), false
	for _, unit := range firewalls {
		// Ubuntu enables ufw's unit even where the firewall is off.
		if !s.old.Enables(unit) || unit == "ufw.service" && !slices.Contains(s.old.Lines("etc/ufw/ufw.conf"), "ENABLED=yes") {
			continue
		}
		switch isLoaded = true; {
		case slices.Contains(s.leftUnits, unit):
		case node.Unit(unit) == "":
			s.unlistAsLeft(unit)
			s.Refuse(fault.Refused.Errorf(reason.NoFirewall, "%s loads this machine's firewall, and the image has no such unit: install it in the image, or go on WITHOUT the firewall with --leave %[1]s", unit))
		default:
			s.keepRunning(unit, s.old.Unit(unit), node)
		}
	}
	byScript := slices.ContainsFunc(scripts, func(t script) bool {
		program := rulesProgram.FindString(t.content)
		return program != "" && node.HasProgram(program)
	})
	if s.running.dropsPackets && !isLoaded && !byScript && s.keepsFirewall() {
		s.Refuse(fault.Refused.Errorf(reason.NoFirewall, "this machine drops incoming packets by default, and nothing that the node gets would load those rules: "+
			"have nftables.service or netfilter-persistent load them, and install that in the image; or go on WITHOUT the firewall with --leave %s", anyFirewall))
	}
}
