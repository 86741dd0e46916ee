package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	ggcr "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// Upload is a blob to push. Open may be called again.
type Upload struct {
	v1.Descriptor
	Open func() (io.ReadCloser, error)
}

// Attach pushes a referrer and those of its blobs that the registry lacks. Where
// there is no referrers API, it is listed under the subject's tag. It passes the mirrors by.
func (r *Repository) Attach(ctx context.Context, manifest *oci.Document, blobs []Upload) error {
	e := r.endpoints[len(r.endpoints)-1]
	auth, err := credentials(ctx, e.authFile, e.name)
	if err != nil {
		return err
	}
	return e.explainPush(ctx, e.push(ctx, auth, manifest, blobs), auth == authn.AuthConfig{})
}

func (e *endpoint) push(ctx context.Context, auth authn.AuthConfig, manifest *oci.Document, blobs []Upload) error {
	var options []name.Option
	if e.net.insecure {
		options = append(options, name.Insecure)
	}
	repo, err := name.NewRepository(e.name.Name(), options...)
	if err != nil {
		return err
	}
	who := authn.Anonymous
	if auth != (authn.AuthConfig{}) {
		who = authn.FromConfig(auth)
	}
	pusher, err := remote.NewPusher(remote.WithAuth(who), remote.WithTransport(roundTripper(e.sendPush)), remote.WithUserAgent("osupgrade"))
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

// sendPush has no watchdog, since the answer to an upload comes only after all of it.
func (e *endpoint) sendPush(req *http.Request) (*http.Response, error) {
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
func (e *endpoint) explainPush(ctx context.Context, err error, anonymous bool) error {
	answer, answered := errors.AsType[*transport.Error](err)
	switch {
	case err == nil:
		return nil
	case !answered:
		err = e.explain(ctx, withoutURL(err, e.host))
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return e.denied(fmt.Errorf("it may not be pushed to (%w)", &statusError{code: answer.StatusCode}), anonymous)
	case isTransient(answer.StatusCode):
		err = fmt.Errorf("%s: %w", e.host, &statusError{code: answer.StatusCode})
	default:
		return fault.Failed.Errorf("registry-error", "%s does not take the push (%w): it must accept OCI artifacts", e.name.Name(), &statusError{code: answer.StatusCode})
	}
	if isClassified(err) || ctx.Err() != nil {
		return err
	}
	return fault.Later.Errorf("registry-unavailable", "%w: try again later", err)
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
