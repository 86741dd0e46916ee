package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/name"
	ggcr "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"go.podman.io/image/v5/docker/reference"
	"golang.org/x/sync/semaphore"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// Upload is a blob to push. Open may be called again.
type Upload struct {
	v1.Descriptor
	Open func() (io.ReadCloser, error)
}

// Attach pushes a referrer, and those of its blobs that the registry lacks. Without a referrers API, it lists
// the referrer under the subject's tag. It pushes to the registry itself, never to a mirror.
func (r *Repository) Attach(ctx context.Context, manifest *oci.Document, blobs []Upload) error {
	last := r.endpoints[len(r.endpoints)-1]
	// Use a separate session, so that no pull holds a token that may push.
	e := &endpoint{name: last.name, host: last.host, authFile: last.authFile, actions: "pull,push", net: last.net, handshake: semaphore.NewWeighted(1)}
	return e.explainPush(ctx, e.push(ctx, manifest, blobs))
}

func (e *endpoint) push(ctx context.Context, manifest *oci.Document, blobs []Upload) error {
	if _, err := e.renew(ctx, nil, e.ping); err != nil {
		return err
	}
	var options []name.Option
	if e.net.insecure {
		options = append(options, name.Insecure)
	}
	repo, err := name.NewRepository(e.host+"/"+reference.Path(e.name), options...)
	if err != nil {
		return err
	}
	pusher, err := remote.NewPusher(remote.WithTransport(roundTripper(e.sendPush)), remote.WithUserAgent("osupgrade"))
	if err != nil {
		return err
	}
	for _, blob := range blobs {
		layer, err := partial.CompressedToLayer(uploadedLayer{blob})
		if err == nil {
			err = pusher.Upload(ctx, repo, layer)
		}
		if err != nil {
			return err
		}
	}
	return pusher.Put(ctx, repo.Digest(manifest.Digest.String()), rawManifest(manifest.Raw))
}

// sendPush logs in as a pull does. The library never sees a challenge, so it does not log in by its own rules.
func (e *endpoint) sendPush(req *http.Request) (*http.Response, error) {
	s := e.session.Load()
	resp, err := e.upload(e.authorize(req, s))
	if err != nil || !e.wantsLogin(resp) {
		return resp, err
	}
	discard(resp)
	if s, err = e.renew(req.Context(), s, func(ctx context.Context) (*session, error) { return e.login(ctx, s.scheme, resp) }); err != nil {
		return nil, err
	}
	if req = req.Clone(req.Context()); req.GetBody != nil {
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
	if resp, err = e.upload(e.authorize(req, s)); err == nil {
		resp.Header.Del("WWW-Authenticate")
	}
	return resp, err
}

// upload sends a request with no watchdog, since the server answers only once the whole upload has arrived.
func (e *endpoint) upload(req *http.Request) (*http.Response, error) {
	// The library would use plain HTTP to a private address unasked.
	if req.URL.Scheme != "https" && !e.net.insecure {
		return nil, http.ErrSchemeMismatch
	}
	t, err := e.net.transport(req.URL.Host)
	if err != nil {
		return nil, err
	}
	return t.RoundTrip(req)
}

// explainPush quotes nothing of an answer, which may repeat the login.
func (e *endpoint) explainPush(ctx context.Context, err error) error {
	answer, answered := errors.AsType[*transport.Error](err)
	switch {
	case err == nil:
		return nil
	case !answered:
		err = e.explain(ctx, withoutURL(err, e.host))
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return e.denied(fmt.Errorf("nothing may be pushed to it (%w)", &statusError{code: answer.StatusCode}), e.session.Load().anonymous)
	case isTransient(answer.StatusCode):
		err = fmt.Errorf("%s: %w", e.host, &statusError{code: answer.StatusCode})
	default:
		return fault.Failed.Errorf(reason.RegistryError, "%s rejects the push (%w): it must accept OCI artifacts", e.name.Name(), &statusError{code: answer.StatusCode})
	}
	if isClassified(err) || ctx.Err() != nil {
		return err
	}
	return fault.Later.Errorf(reason.RegistryUnavailable, "%w: try again later", err)
}

type uploadedLayer struct{ upload Upload }

func (l uploadedLayer) Digest() (ggcr.Hash, error)         { return ggcr.NewHash(l.upload.Digest.String()) }
func (l uploadedLayer) Compressed() (io.ReadCloser, error) { return l.upload.Open() }
func (l uploadedLayer) Size() (int64, error)               { return l.upload.Size, nil }
func (l uploadedLayer) MediaType() (types.MediaType, error) {
	return types.MediaType(l.upload.MediaType), nil
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)      { return m, nil }
func (rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }
