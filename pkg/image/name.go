package image

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"go.podman.io/image/v5/docker/reference"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/source/imagefile"
	"github.com/osupgrade/osupgrade/internal/source/registry"
)

const spellings = "registry/repo:tag, repo@sha256:..., oci:DIR:TAG, oci-archive:FILE or docker-archive:FILE"

var (
	// A registry may be called "dir" or "oci", but then a port follows.
	otherTransport = regexp.MustCompile(`^(dir|containers-storage|docker-daemon|ostree|sif|tarball|https?|file):\D`)
	pinSuffix      = regexp.MustCompile(`@(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
	userInfo       = regexp.MustCompile(`:.*@.+/`) // no slash follows a digest
)

// location is a parsed name: in a registry, or of a file.
type location struct {
	transport string
	named     reference.Named // with a tag, a digest or both
	short     string          // the repository as it was given, if that names no registry
	path      string
	choice    imagefile.Choice
}

func parseName(name string) (location, error) {
	transport, rest, _ := strings.Cut(name, ":")
	if imagefile.IsFile(name) {
		return parseFile(transport, rest)
	}
	if userInfo.MatchString(name) {
		return location{}, badName("the image's name has a login in it: leave that out, and use --authfile")
	}
	if err := refusePayloadFile(name); err != nil {
		return location{}, err
	}
	if strings.HasSuffix(strings.ToLower(name), ".iso") && (strings.Contains(name, "://") || !strings.ContainsAny(name, ":/")) {
		return location{}, payloadError(name+" is named as", &judge.Payload{ISO: true, Kind: "an ISO"})
	}
	if otherTransport.MatchString(name) {
		return location{}, badName("the transport %s: is not supported: use %s", transport, spellings)
	}
	named, err := reference.ParseNormalizedNamed(strings.TrimPrefix(name, "docker://"))
	if info, statErr := os.Stat(name); statErr == nil && info.IsDir() && err != nil {
		return location{}, badName("%s is a directory: name an OCI layout as oci:%[1]s", name)
	} else if statErr == nil && !info.IsDir() && (err != nil || strings.Contains(filepath.Base(name), ".")) {
		return location{}, badName("%s is a file: name it as oci-archive:%[1]s or docker-archive:%[1]s", name)
	}
	if err != nil {
		return location{}, badName("%q is not the name of an image (%w): use %s", name, err, spellings)
	}
	return location{transport: "docker", named: reference.TagNameOnly(named), short: shortName(name)}, nil
}

// shortName returns the repository of a name that has no registry, or "".
func shortName(name string) string {
	ref, _ := reference.Parse(strings.TrimPrefix(name, "docker://"))
	named, ok := ref.(reference.Named)
	if !ok || strings.ContainsAny(reference.Domain(named), ".:") || reference.Domain(named) == "localhost" {
		return ""
	}
	return named.Name()
}

func badName(format string, args ...any) error {
	return fault.Usage.Errorf(reason.BadName, format, args...)
}

func parseFile(transport, rest string) (location, error) {
	l := location{transport: transport}
	if m := pinSuffix.FindStringSubmatch(rest); m != nil {
		rest, l.choice.Digest = strings.TrimSuffix(rest, m[0]), digest.Digest(m[1])
	}
	path, name, _ := strings.Cut(rest, ":")
	if path == "" {
		return l, badName("%s: needs a path after the colon", transport)
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return l, err
	}
	l.path, l.choice.Name = abs, name
	return l, refusePayloadFile(path)
}

// refusePayloadFile refuses a local ISO file or drive with the same error as an ISO inside an image.
func refusePayloadFile(path string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() && info.Mode().Type() != os.ModeDevice {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, headSize))
	if p := judge.ReadLayerHead(head, info.Size()).Payload; p != nil && p.Path == "" {
		return payloadError(path+" is", p)
	}
	return nil
}

// ref is what to ask a registry for. A digest wins over a tag.
func (l location) ref() string {
	if pinned, ok := l.named.(reference.Digested); ok {
		return pinned.Digest().String()
	}
	return tagOf(l.named)
}

func tagOf(named reference.Named) string {
	if tagged, ok := named.(reference.Tagged); ok {
		return tagged.Tag()
	}
	return ""
}

func (l location) openRegistry(o Options) (*registry.Repository, error) {
	insecure := o.Insecure || slices.Contains(o.InsecureRegistries, reference.Domain(l.named))
	return registry.Open(l.named, registry.Options{ShortName: l.short, AuthFile: o.AuthFile, Insecure: insecure, LimitRate: o.LimitRate, Patience: o.Patience})
}

// Pin returns a name that opens the digest that Head returned, even after the tag has moved.
func Pin(name, resolved string) (string, error) {
	l, err := parseName(name)
	if err != nil {
		return "", err
	}
	return l.pin(digest.Digest(resolved)), nil
}

// pin keeps the tag beside the digest, because the version and a policy's rules depend on it.
func (l location) pin(d digest.Digest) string {
	base, tag := l.transport+":"+l.path, l.choice.Name
	if l.named != nil {
		base, tag = l.named.Name(), tagOf(l.named)
	}
	if tag != "" {
		base += ":" + tag
	}
	return base + "@" + d.String()
}
