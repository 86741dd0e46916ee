package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"

	"github.com/opencontainers/go-digest"
	"go.podman.io/image/v5/docker"
	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/storage/pkg/configfile"

	"github.com/osupgrade/osupgrade/internal/base/podmanconf"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

const (
	maxLookasideSignatures = 128
	maxLookasideSize       = 256 << 10
)

// Lookaside returns the signatures that `skopeo --sign-by` stored for a manifest, in the signature store that
// registries.d names for the endpoint. For the last endpoint it also tries the store for the image's own name,
// whose registry may be blocked or relocated.
func (r *Repository) Lookaside(ctx context.Context, subject digest.Digest) ([][]byte, error) {
	e := r.chosen.Load()
	found, err := r.lookaside(ctx, e, e.name, subject)
	if err == nil && len(found) == 0 && e == r.endpoints[len(r.endpoints)-1] && e.name.Name() != r.name.Name() {
		return r.lookaside(ctx, e, r.name, subject)
	}
	return found, err
}

func (r *Repository) lookaside(ctx context.Context, e *endpoint, name reference.Named, subject digest.Digest) ([][]byte, error) {
	ref, err := docker.NewReference(oci.WithoutPin(name))
	if err != nil {
		return nil, err
	}
	if err := podmanconf.Check(configfile.File{Name: "registries", Extension: "yaml", DoNotLoadMainFiles: true, DoNotUseExtensionForConfigName: true}); err != nil {
		return nil, badSettings(err)
	}
	base, err := docker.SignatureStorageBaseURL(nil, ref, false)
	if err != nil {
		return nil, badSettings(err)
	}
	var found [][]byte
	retry := backoff{patience: r.patience, tries: manifestTries}
	for len(found) < maxLookasideSignatures {
		u := *base
		u.Path += fmt.Sprintf("@%s=%s/signature-%d", subject.Algorithm(), subject.Encoded(), len(found)+1)
		switch data, err := e.readSignature(ctx, &u); {
		case err == nil:
			found = append(found, data)
		case errors.Is(err, oci.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
			return found, nil
		default:
			if err := retry.wait(ctx, fmt.Errorf("signature store %s: %w", u.Host, err)); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

func (e *endpoint) readSignature(ctx context.Context, u *url.URL) ([]byte, error) {
	if u.Scheme == "file" {
		data, err := os.ReadFile(u.Path)
		return data, badSettings(err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, badSettings(errors.New("registries.d has a malformed lookaside URL"))
	}
	resp, err := follow(req, u.Host, e.net)
	if err != nil {
		return nil, e.explain(ctx, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, newStatusError(resp)
	}
	// Some web servers answer every path with a page. Treat that as not found, as podman does.
	if isWebPage(resp) {
		return nil, oci.ErrNotFound
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxLookasideSize))
}
