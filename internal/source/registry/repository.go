// Package registry reads images from registries, over links that fail.
//
// Every setting comes from go.podman.io/image, so that podman's files apply:
// mirrors, credentials, certificates and signature stores. go-containerregistry
// does the token exchange, with the credentials and the transport given to it
// here, and reads no setting itself. The libraries' own clients are not used:
// neither resumes from a byte across mirrors, nor asks for several ranges at once
// through a public API.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"
	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/image/v5/manifest"
	"golang.org/x/time/rate"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// Options are the settings that podman takes from its command line.
type Options struct {
	// ShortName is the repository as it was given, if that was without a registry.
	ShortName string
	AuthFile  string
	// Insecure applies to the registry of the name, and not to its mirrors.
	Insecure  bool
	LimitRate int64 // bytes a second; 0 is no limit
	// Patience is how long a connection may stall. The wait for an answer,
	// and the delays between attempts, scale with it.
	Patience time.Duration
}

// Repository is an oci.Source.
type Repository struct {
	name      reference.Named
	endpoints []*endpoint
	// chosen is the endpoint that gave the first manifest. As with podman the
	// other manifests come from there, and blobs from there or a later one.
	chosen   atomic.Pointer[endpoint]
	patience time.Duration
	limiter  *rate.Limiter
	fetched  atomic.Int64

	mu     sync.Mutex
	routes map[digest.Digest]*route
}

// Open reads the settings for a name with a tag, a digest or both. It sends nothing.
func Open(name reference.Named, o Options) (*Repository, error) {
	sources, err := pullSources(name)
	if err == nil && o.Insecure {
		err = markInsecure(name, sources)
	}
	if err != nil {
		return nil, err
	}
	if o.ShortName != "" {
		warnOfShortName(o.ShortName, name)
	}
	if o.AuthFile, err = FindAuthFile(o.AuthFile); err != nil {
		return nil, err
	}
	o.Patience = cmp.Or(max(o.Patience, 0), 20*time.Second)
	r := &Repository{name: name, patience: o.Patience, routes: map[digest.Digest]*route{}}
	for _, s := range sources {
		r.endpoints = append(r.endpoints, newEndpoint(s, o))
	}
	if o.LimitRate > 0 {
		r.limiter = rate.NewLimiter(rate.Limit(o.LimitRate), int(min(max(o.LimitRate/10, 1), 128<<10)))
	}
	return r, nil
}

func (r *Repository) String() string {
	if e := r.chosen.Load(); e != nil {
		return e.name.Name()
	}
	return r.name.Name()
}

// Fetched counts the bytes of blobs that came over the network.
func (r *Repository) Fetched() int64 { return r.fetched.Load() }

// Close drops the idle connections.
func (r *Repository) Close() error {
	for _, e := range r.endpoints {
		e.net.close()
	}
	return nil
}

// EachSource returns a source for the endpoint that has the image, and one for
// each after it. A mirror may hold an image without its signatures. They share
// this repository's connections, and need no Close.
func (r *Repository) EachSource() []oci.Source {
	var sources []oci.Source
	endpoints := r.fromChosen()
	for i, e := range endpoints {
		one := &Repository{name: r.name, endpoints: endpoints[i:], patience: r.patience, limiter: r.limiter, routes: map[digest.Digest]*route{}}
		one.chosen.Store(e)
		sources = append(sources, one)
	}
	return sources
}

// fromChosen lists the chosen endpoint and those after it.
func (r *Repository) fromChosen() []*endpoint {
	return r.endpoints[max(slices.Index(r.endpoints, r.chosen.Load()), 0):]
}

// ask sends a request about manifests, with retries. It remembers the endpoint that answers.
func (r *Repository) ask(ctx context.Context, question func(*endpoint) error) error {
	endpoints := r.endpoints
	if e := r.chosen.Load(); e != nil {
		endpoints = []*endpoint{e}
	}
	retry := backoff{patience: r.patience, tries: manifestTries}
	for {
		e, err := firstToAnswer(ctx, endpoints, question)
		if err == nil {
			r.chosen.Store(e)
			return nil
		}
		if err := retry.wait(ctx, err); err != nil {
			return err
		}
	}
}

// firstToAnswer tries each endpoint once, so that no time is spent retrying a dead mirror. The last endpoint's
// error decides whether the caller tries again.
func firstToAnswer(ctx context.Context, endpoints []*endpoint, question func(*endpoint) error) (*endpoint, error) {
	var mirrors []string
	for i, e := range endpoints {
		err := question(e)
		switch last := i == len(endpoints)-1; {
		case err == nil:
			return e, nil
		case ctx.Err() != nil || last && len(mirrors) == 0:
			return nil, err
		case last:
			return nil, fmt.Errorf("%w (mirrors failed too: %s)", err, strings.Join(mirrors, "; "))
		}
		logrus.Debugf("skipping a mirror: %v", err)
		mirrors = append(mirrors, err.Error())
	}
	return nil, errors.New("no registry to ask")
}

var acceptManifests = http.Header{"Accept": {strings.Join([]string{
	v1.MediaTypeImageIndex, v1.MediaTypeImageManifest, manifest.DockerV2ListMediaType, manifest.DockerV2Schema2MediaType,
}, ", ")}}

// Manifest takes a tag or a digest.
func (r *Repository) Manifest(ctx context.Context, ref string) (data []byte, err error) {
	err = r.ask(ctx, func(e *endpoint) error {
		data, _, err = e.document(ctx, "manifests/"+ref, ref)
		return err
	})
	return data, err
}

func (e *endpoint) document(ctx context.Context, path, ref string) ([]byte, http.Header, error) {
	resp, err := e.request(ctx, e.get(path, acceptManifests))
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	if isWebPage(resp) {
		return nil, nil, fmt.Errorf("%s %w", e.host, errWebPage)
	}
	// Check a tag's manifest against the digest that the registry states for it, as containerd does. Skip that
	// for Docker's signed schema 1, whose digest covers only a part.
	stated := resp.Header.Get("Docker-Content-Digest")
	if ref != "" && !oci.IsDigest(ref) && resp.Header.Get("Content-Type") != manifest.DockerV2Schema1SignedMediaType {
		ref = stated
	}
	data, err := oci.ReadManifest(resp.Body, ref)
	if err != nil {
		return nil, nil, e.explain(ctx, blameDownload(err))
	}
	return data, resp.Header, nil
}

var errWebPage = errors.New("answered with a web page, as a captive portal would")

func isWebPage(resp *http.Response) bool {
	return strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html")
}

// Head returns what a tag points at. Registries do not count HEAD as a pull.
func (r *Repository) Head(ctx context.Context, tag string) (d digest.Digest, err error) {
	err = r.ask(ctx, func(e *endpoint) error {
		q := e.get("manifests/"+tag, acceptManifests)
		q.method = http.MethodHead
		resp, err := e.request(ctx, q)
		if err == nil {
			discard(resp)
			if d = digest.Digest(resp.Header.Get("Docker-Content-Digest")); d.Validate() == nil && d.Algorithm() == digest.SHA256 {
				return nil
			}
		} else if code := status(err); code != http.StatusMethodNotAllowed && code != http.StatusNotImplemented {
			return err
		}
		data, _, err := e.document(ctx, "manifests/"+tag, tag)
		d = digest.FromBytes(data)
		return err
	})
	return d, err
}

const maxReferrerPages, maxReferrers = 16, 4096

// Referrers asks the referrers API.
func (r *Repository) Referrers(ctx context.Context, subject digest.Digest) ([]v1.Descriptor, error) {
	var all []v1.Descriptor
	query := ""
	for range maxReferrerPages {
		var data []byte
		var header http.Header
		err := r.ask(ctx, func(e *endpoint) (err error) {
			data, header, err = e.document(ctx, "referrers/"+subject.String()+query, "")
			// Registries without the API answer with various errors, or with a web page.
			if code := status(err); code != 0 && !isTransient(code) || errors.Is(err, errWebPage) {
				return nil
			}
			return err
		})
		if err != nil || data == nil {
			return all, err
		}
		page, err := oci.Parse(data)
		if err != nil {
			return nil, fault.Failed.Errorf(reason.RegistryError, "the list of referrers: %s", err.Error())
		}
		all = append(all, page.Manifests...)
		if query = nextPage(header); query == "" || len(all) >= maxReferrers {
			break
		}
	}
	return all, nil
}

// nextPage takes only the query from a Link header, so that the link cannot lead to another host or path.
func nextPage(h http.Header) string {
	link, params, _ := strings.Cut(h.Get("Link"), ">")
	if _, query, ok := strings.Cut(link, "?"); ok && strings.Contains(params, "next") {
		return "?" + query
	}
	return ""
}
