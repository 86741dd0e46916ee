package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/docker/distribution/registry/client/auth/challenge"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"go.podman.io/image/v5/docker/reference"

	"github.com/osupgrade/osupgrade/internal/fault"
)

// login answers the challenge of a 401.
func (e *endpoint) login(ctx context.Context, scheme string, refusal *http.Response) (*session, error) {
	asking, cancel := context.WithTimeoutCause(ctx, 3*e.net.patience, errors.New("the credential helper does not answer"))
	defer cancel()
	auth, err := credentials(asking, e.authFile, e.name)
	if err != nil {
		return nil, err
	}
	s := &session{scheme: scheme, anonymous: auth == authn.AuthConfig{}}
	for _, c := range challenge.ResponseChallenges(refusal) {
		if c.Scheme == "bearer" {
			token, err := e.token(ctx, auth, &transport.Challenge{Scheme: c.Scheme, Parameters: c.Parameters, Insecure: e.net.insecure})
			s.authorization = "Bearer " + token
			return s, err
		}
	}
	if !s.anonymous {
		s.authorization = "Basic " + basic(auth)
	}
	return s, nil
}

func basic(auth authn.AuthConfig) string {
	return base64.StdEncoding.EncodeToString([]byte(auth.Username + ":" + auth.Password))
}

func (e *endpoint) token(ctx context.Context, auth authn.AuthConfig, c *transport.Challenge) (string, error) {
	realm, err := url.Parse(c.Parameters["realm"])
	if err != nil {
		return "", fault.Failed.Errorf("registry-error", "%s names a malformed token service", e.host)
	}
	// The library refuses a token service at a private address unless it is
	// the registry. One on another port of the same machine is that too.
	host := e.host
	if own := (url.URL{Host: host}); own.Hostname() == realm.Hostname() {
		host = realm.Host
	}
	reg, err := name.NewRegistry(host)
	if err != nil {
		return "", err
	}
	who := authn.Anonymous
	if auth != (authn.AuthConfig{}) {
		who = authn.FromConfig(auth)
	}
	service := &tokenService{net: e.net, host: realm.Host, auth: auth}
	token, err := transport.Exchange(ctx, reg, who, service, []string{"repository:" + reference.Path(e.name) + ":pull"}, c)
	_, isRedirect := errors.AsType[*url.Error](err)
	switch {
	case err == nil:
		return cmp.Or(token.Token, token.AccessToken), nil
	case service.refusal != nil && (service.refusal.code == http.StatusUnauthorized || service.refusal.code == http.StatusForbidden):
		return "", e.denied(service.refusal, who == authn.Anonymous)
	case service.refusal != nil:
		return "", fmt.Errorf("token service %s: %w", realm.Host, service.refusal)
	case service.failure != nil:
		return "", fmt.Errorf("token service %s: %w", realm.Host, service.failure)
	// The library's errors would quote the redirect's URL, and the answer.
	case isRedirect:
		return "", fault.Failed.Errorf("registry-error", "token service %s redirects to where a login is not sent", realm.Host)
	case service.asked:
		return "", fmt.Errorf("token service %s answered with no token", realm.Host)
	}
	return "", fault.Failed.Errorf("registry-error", "%s: %w", e.host, err)
}

// tokenService watches one exchange, for what the library's errors leave out.
type tokenService struct {
	net     *network
	host    string
	auth    authn.AuthConfig
	asked   bool
	refusal *statusError
	failure error // of the network
}

func (t *tokenService) RoundTrip(req *http.Request) (*http.Response, error) {
	t.asked, t.refusal = true, nil
	if req.Method == http.MethodPost && req.URL.Host != t.host {
		return nil, errors.New("the login is in the body, which a redirect would repeat")
	}
	resp, err := t.net.RoundTrip(req)
	if t.failure = err; err == nil && resp.StatusCode >= http.StatusBadRequest {
		t.refusal = newStatusError(resp, t.auth.Password, t.auth.IdentityToken, basic(t.auth))
		resp.Body = http.NoBody
	}
	return resp, err
}

// redact takes secrets out of a server's words: some quote the request.
func redact(s string, secrets ...string) string {
	for _, secret := range secrets {
		if encoded, ok := strings.CutPrefix(secret, "Basic "); ok {
			decoded, _ := base64.StdEncoding.DecodeString(encoded)
			_, password, _ := strings.Cut(string(decoded), ":")
			s, secret = redact(s, password), encoded
		}
		if secret = strings.TrimPrefix(secret, "Bearer "); secret != "" {
			s = strings.ReplaceAll(s, secret, "[secret]")
		}
	}
	return s
}
