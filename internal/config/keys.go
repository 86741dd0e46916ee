package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	// An image need not ship a zone database.
	_ "time/tzdata"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// key ties a dotted name to a field of one Config.
type key struct {
	name string
	value
}

// keys is the whole schema, in the order in which it is printed. The argument file turns a file name in the
// configuration into a path that can be opened.
func (c *Config) keys(file parser[string]) []key {
	r, k := &c.Reboot, &c.Reboot.Kubernetes
	return []key{
		{"image", optional(&c.Image, anyText)},
		{"channel.url", address(&c.Channel.URL, webURL)},
		{"channel.image", optional(&c.Channel.Image, anyText)},
		{"channel.name", optional(&c.Channel.Name, pattern)},
		{"channel.version", optional(&c.Channel.Version, pattern)},
		{"interval", duration(&c.Interval, true)},
		{"minAge", duration(&c.MinAge, true)},
		{"trust.keys", texts(&c.Trust.Keys, file)},
		{"trust.policy", optional(&c.Trust.Policy, file)},
		{"trust.keyless", identities(&c.Trust.Keyless, file)},
		{"tlsVerify", boolean(&c.TLSVerify)},
		{"authFile", optional(&c.AuthFile, file)},
		{"kernelArgs", kernelArgs(&c.KernelArgs)},
		{"persist", texts(&c.Persist, persistable)},
		{"follow", texts(&c.Follow, absolute)},
		{"keep", number(&c.Keep, 1, 100)},
		{"limitRate", rate(&c.LimitRate)},
		{"workers", number(&c.Workers, 0, 1024)},
		{"lowMemory", boolean(&c.LowMemory)},
		{"health.timeout", duration(&c.Health.Timeout, false)},
		{"health.units", texts(&c.Health.Units, unitName)},
		{"health.ignore", texts(&c.Health.Ignore, ignoreEntry)},
		{"reboot.coordinator", scalar(&r.Coordinator, coordinator, str)},
		{"reboot.windows", windows(&r.Schedule.Windows)},
		{"reboot.timeZone", scalar(&r.Schedule.Zone, zone, str)},
		{"reboot.kubernetes.kubeconfig", required(&k.Kubeconfig, file)},
		{"reboot.kubernetes.node", optional(&k.Node, nodeName)},
		{"reboot.kubernetes.namespace", required(&k.Namespace, namespaceName)},
		{"reboot.kubernetes.group", required(&k.Group, groupName)},
		{"reboot.kubernetes.maxUnavailable", number(&k.MaxUnavailable, 1, 1000)},
		{"reboot.kubernetes.after", texts(&k.After, groupName)},
		{"reboot.kubernetes.soak", duration(&k.Soak, true)},
		{"reboot.drain.enabled", boolean(&r.Drain.Enabled)},
		{"reboot.drain.timeout", duration(&r.Drain.Timeout, false)},
		{"reboot.drain.force", boolean(&r.Drain.Force)},
		{"reboot.drain.deleteEmptyDirData", boolean(&r.Drain.DeleteEmptyDirData)},
		{"reboot.drain.podSelector", optional(&r.Drain.PodSelector, selector)},
		{"reboot.drain.namespaceSelector", optional(&r.Drain.NamespaceSelector, selector)},
		{"reboot.drain.taint", boolean(&r.Drain.Taint)},
		{"reboot.flatcar.prefix", required(&r.Flatcar.Prefix, keyPrefix)},
		{"reboot.fleetlock.url", address(&r.FleetLock.URL, webURL)},
		{"reboot.fleetlock.group", required(&r.FleetLock.Group, fleetLockGroup)},
		{"reboot.fleetlock.id", optional(&r.FleetLock.ID, anyText)},
		{"reboot.kured.sentinel", required(&r.Kured.Sentinel, sentinel)},
		{"metrics.listen", optional(&c.Metrics.Listen, hostPort)},
		{"metrics.textfile", optional(&c.Metrics.Textfile, absolute)},
		{"proxy.http", address(&c.Proxy.HTTP, proxyURL)},
		{"proxy.https", address(&c.Proxy.HTTPS, proxyURL)},
		{"proxy.noProxy", commaList(&c.Proxy.NoProxy)},
	}
}

// check enforces the rules that involve several keys. It also returns the key to report the error at.
func (c *Config) check() (string, error) {
	r := c.Reboot
	switch {
	case c.Channel.URL != "" && c.Channel.Image != "":
		return "channel.image", errors.New("channel.url is set too: keep one of them")
	case r.Coordinator == CoordinatorFleetLock && r.FleetLock.URL == "":
		return "reboot.coordinator", errors.New("fleetlock needs its server: set reboot.fleetlock.url")
	case c.keyWithoutCoordinator() != "":
		return c.keyWithoutCoordinator(), errors.New("reboot.coordinator is not set, so the node would reboot with no lock: set it, or set it to none if that is what you want")
	case slices.Contains(r.Kubernetes.After, r.Kubernetes.Group):
		return "reboot.kubernetes.after", fmt.Errorf("group %q would wait for itself", r.Kubernetes.Group)
	}
	return "", nil
}

// keyWithoutCoordinator returns a coordinator's key that is set although reboot.coordinator is not, or "".
func (c *Config) keyWithoutCoordinator() string {
	if len(c.origins["reboot.coordinator"]) > 0 {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(c.origins)) {
		if _, ok := coordinatorOf(name); ok {
			return name
		}
	}
	return ""
}

func anyText(s string) (string, error) { return s, nil }

func matching(expression, want string) func(string) (string, error) {
	return func(s string) (string, error) {
		if !regexp.MustCompile("^(?:" + expression + ")$").MatchString(s) {
			return "", fmt.Errorf("%q is not %s", s, want)
		}
		return s, nil
	}
}

const dnsName = `[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?`

var (
	nodeName       = matching(dnsName, "a Node's name: use lower-case letters, digits, dashes and dots")
	namespaceName  = matching(`[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?`, "a namespace: use up to 63 lower-case letters, digits and dashes")
	groupName      = matching(`[a-z0-9]([-.]?[a-z0-9]){0,31}`, "a group: use up to 32 lower-case letters and digits, joined by dashes or dots")
	fleetLockGroup = matching(`[a-zA-Z0-9.-]+`, "a FleetLock group: use letters, digits, dashes and dots")
)

func keyPrefix(s string) (string, error) {
	s, err := matching(dnsName, "a prefix such as container-linux-update.v1.coreos.com/")(strings.TrimSuffix(s, "/"))
	return s + "/", err
}

func selector(s string) (string, error) {
	if _, err := labels.Parse(s); err != nil {
		return "", fmt.Errorf("%q is not a label selector such as \"app!=storage\": %w", s, err)
	}
	return s, nil
}

func pattern(s string) (string, error) {
	if _, err := path.Match(s, ""); err != nil {
		return "", fmt.Errorf("%q is not a shell pattern", s)
	}
	return s, nil
}

// unitName adds ".service" to a name that has no unit suffix, as systemctl does.
func unitName(s string) (string, error) {
	switch path.Ext(s) {
	case ".service", ".socket", ".target", ".device", ".mount", ".automount", ".swap", ".timer", ".path", ".slice", ".scope":
	default:
		s += ".service"
	}
	return matching(`[\w:.\\-]+(@[\w:.\\@-]+)?\.[a-z]+`, "one unit's name, such as containerd.service or getty@tty1.service")(s)
}

// ignoreEntry is unitName, but adds no suffix to a pattern, or to an entry such as port:8080.
func ignoreEntry(s string) (string, error) {
	if strings.ContainsAny(s, "*?[") {
		return pattern(s)
	}
	name, err := unitName(s)
	if err == nil && strings.Contains(s, ":") {
		return s, nil
	}
	return name, err
}

func absolute(s string) (string, error) {
	if !path.IsAbs(s) {
		return "", fmt.Errorf("%q is not an absolute path", s)
	}
	return path.Clean(s), nil
}

func sentinel(s string) (string, error) {
	if s = path.Clean(s); !strings.HasPrefix(s, "/run/") && !strings.HasPrefix(s, "/var/run/") {
		return "", fmt.Errorf("%q is not under /run: a file that survives the reboot makes kured reboot again", s)
	}
	return s, nil
}

func persistable(s string) (string, error) {
	s, err := absolute(s)
	if err != nil {
		return "", err
	}
	switch s {
	case "/", "/usr", "/usr/bin", "/usr/sbin", "/usr/lib", "/bin", "/sbin", "/lib":
		return "", fmt.Errorf("%s must come from the image: name a directory below it", s)
	}
	for _, dir := range []string{"/etc", "/dev", "/proc", "/run", "/sys", "/.osupgrade"} {
		if subpath.Within(s, dir) {
			return "", fmt.Errorf("%s cannot be listed: osupgrade sets up %s itself at boot", s, dir)
		}
	}
	return s, nil
}

// The errors for URLs do not repeat the value, which may hold a password.
func webURL(s string) (string, error) {
	if u, err := url.Parse(s); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("want a URL that starts with http:// or https://")
	}
	return s, nil
}

func proxyURL(s string) (string, error) {
	if !strings.Contains(s, "://") {
		s = "http://" + s
	}
	if u, err := url.Parse(s); err != nil || u.Host == "" {
		return "", errors.New("want a URL such as http://proxy.example:3128")
	}
	return s, nil
}

func hostPort(s string) (string, error) {
	_, port, err := net.SplitHostPort(s)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf("%q is not an address and port such as 127.0.0.1:9847", s)
	}
	return s, nil
}

func coordinator(s string) (Coordinator, error) {
	c := Coordinator(strings.ToLower(s))
	switch c {
	case CoordinatorNone, CoordinatorKubernetes, CoordinatorFlatcar, CoordinatorFleetLock, CoordinatorKured:
		return c, nil
	}
	return "", fmt.Errorf("%q is not one of none, kubernetes, flatcar, fleetlock and kured", s)
}

func zone(s string) (*time.Location, error) {
	// "Local" would move the windows when an image changes /etc/localtime.
	z, err := time.LoadLocation(s)
	if err != nil || s == "" || s == "Local" {
		return nil, fmt.Errorf("%q is not a time zone: name one such as Europe/Berlin or UTC", s)
	}
	return z, nil
}
