package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/docker/distribution/registry/client/auth/challenge"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"go.podman.io/image/v5/docker/reference"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// login answers the challenge of a 401.
func (e *endpoint) login(ctx context.Context, scheme string, refusal *http.Response) (*session, error) {
	asking, cancel := context.WithTimeoutCause(ctx, 3*e.net.patience, errors.New("the credential helper does not answer"))
	defer cancel()
	auth, err := credentials(asking, e.authFile, e.name)
	if err != nil {
		return nil, err
	}
	basic := base64.StdEncoding.EncodeToString([]byte(auth.Username + ":" + auth.Password))
	s := &session{scheme: scheme, anonymous: auth == authn.AuthConfig{}}
	if !s.anonymous {
		s.authorization, s.secrets = "Basic "+basic, []string{basic, auth.Password, auth.IdentityToken}
	}
	for _, c := range challenge.ResponseChallenges(refusal) {
		if c.Scheme == "bearer" {
			token, err := e.token(ctx, auth, s.secrets, &transport.Challenge{Scheme: c.Scheme, Parameters: c.Parameters, Insecure: e.net.insecure})
			s.authorization, s.secrets = "Bearer "+token, append([]string{token}, s.secrets...)
			return s, err
		}
	}
	return s, nil
}

// isMetadataAddress is true of link-local addresses, and of the one that EC2 uses with IPv6.
func isMetadataAddress(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && (address.Unmap().IsLinkLocalUnicast() || address == netip.MustParseAddr("fd00:ec2::254"))
}

// token gets a bearer token through go-containerregistry. It uses only that library's token exchange, and not
// its transport. The transport uses plain HTTP to private addresses without being asked, renews a stale token
// once for each waiting request, and quotes secrets in its errors.
func (e *endpoint) token(ctx context.Context, auth authn.AuthConfig, secrets []string, c *transport.Challenge) (string, error) {
	realm, err := url.Parse(c.Parameters["realm"])
	if err != nil {
		return "", fault.Failed.Errorf(reason.RegistryError, "%s names a malformed token service", e.host)
	}
	if own := (url.URL{Host: e.host}); own.Hostname() != realm.Hostname() && isMetadataAddress(realm.Hostname()) {
		return "", fault.Failed.Errorf(reason.RegistryError, "%s names the token service %s, at an address where clouds serve a machine's own secrets: give the service another address", e.host, realm.Host)
	}
	e.net.noteTokenService(realm)
	// The library accepts a token service at a private address only if that is the registry's,
	// so pass it as the registry.
	reg, err := name.NewRegistry(realm.Host)
	if err != nil {
		return "", err
	}
	who := authn.Anonymous
	if auth != (authn.AuthConfig{}) {
		who = authn.FromConfig(auth)
	}
	var asked bool
	var failure error // of the last request
	service := roundTripper(func(req *http.Request) (resp *http.Response, _ error) {
		asked = true
		oauth := req.Method == http.MethodPost
		if oauth && req.URL.Host != realm.Host {
			return nil, errors.New("following the redirect would send the login to another host")
		}
		resp, failure = e.net.RoundTrip(req)
		// After a 404 to OAuth the library tries the older protocol.
		if failure == nil && resp.StatusCode >= http.StatusBadRequest && (!oauth || resp.StatusCode != http.StatusNotFound) {
			resp, failure = nil, newStatusError(resp, secrets...)
		}
		return resp, failure
	})
	scopes := []string{"repository:" + reference.Path(e.name) + ":" + e.actions}
	// A proxy may know the repository by another name.
	if wanted := c.Parameters["scope"]; c.Parameters["error"] == "insufficient_scope" && wanted != "" && wanted != scopes[0] {
		scopes = append(scopes, wanted)
	}
	token, err := transport.Exchange(ctx, reg, who, service, scopes, c)
	_, isRedirect := errors.AsType[*url.Error](err)
	switch {
	case err == nil:
		return cmp.Or(token.Token, token.AccessToken), nil
	case status(failure) == http.StatusUnauthorized || status(failure) == http.StatusForbidden:
		return "", e.denied(failure, who == authn.Anonymous)
	case failure != nil:
		return "", fmt.Errorf("token service %s: %w", realm.Host, failure)
	// The library's errors would quote the redirect's URL, and the answer.
	case isRedirect:
		return "", fault.Failed.Errorf(reason.RegistryError, "token service %s redirects to a host that osupgrade does not send the login to", realm.Host)
	case asked:
		return "", fmt.Errorf("token service %s answered with no token", realm.Host)
	}
	return "", fault.Failed.Errorf(reason.RegistryError, "%s: %w", e.host, err)
}
