package registry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"go.podman.io/image/v5/docker/reference"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// statusError is an HTTP answer other than success.
type statusError struct {
	code       int
	message    string
	retryAfter time.Duration
	redirected *url.URL // what the registry had redirected to, or nil
}

// newStatusError consumes the response.
func newStatusError(resp *http.Response, secrets ...string) *statusError {
	defer resp.Body.Close()
	s := &statusError{code: resp.StatusCode, retryAfter: retryAfter(resp.Header)}
	// Only a registry's own error format is quoted.
	if e, ok := errors.AsType[*transport.Error](transport.CheckError(resp)); ok && len(e.Errors) > 0 {
		message := e.Errors[0].Message
		for _, secret := range secrets { // some servers quote the request
			if secret != "" {
				message = strings.ReplaceAll(message, secret, "[secret]")
			}
		}
		s.message = text.Line(text.Clip(message, 200))
	}
	return s.after(redirectTarget(resp))
}

// after records that a redirect to target led to this answer, unless target is nil. It drops the message,
// since storage services quote the signed URL in it.
func (s *statusError) after(target *url.URL) *statusError {
	if target != nil {
		s.redirected, s.message = target, ""
	}
	return s
}

func (s *statusError) Error() string {
	status := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", s.code, http.StatusText(s.code)))
	if s.message == "" {
		return status
	}
	return status + " (" + s.message + ")"
}

func (s *statusError) Is(target error) bool {
	return target == oci.ErrNotFound && s.code == http.StatusNotFound
}

// status is the HTTP status behind an error, or 0.
func status(err error) int {
	if s, ok := errors.AsType[*statusError](err); ok {
		return s.code
	}
	return 0
}

func isTransient(code int) bool {
	return code == http.StatusTooManyRequests || code == http.StatusRequestTimeout ||
		code >= http.StatusInternalServerError && code != http.StatusNotImplemented
}

// retryAfter measures a date against the server's clock, since ours may be wrong.
func retryAfter(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	then, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(then.Sub(now), 0)
}

// explain gives a fault kind to the errors that another attempt would not fix. The others get
// none, and are retried.
func (e *endpoint) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if isClassified(err) {
		return err
	}
	s, ok := errors.AsType[*statusError](err)
	if !ok {
		return e.explainNetwork(err)
	}
	own := s.redirected == nil || e.owns(s.redirected)
	switch {
	case isTransient(s.code):
		if s.retryAfter > 0 && s.retryAfter <= maxRetryAfter {
			e.quietUntil.Store(new(time.Now().Add(s.retryAfter)))
		}
	case s.code == http.StatusNotFound:
		return fault.Failed.Errorf(reason.NotFound, "%s: %w", e.name.Name(), err)
	case s.code == http.StatusProxyAuthRequired:
		return proxyRefusal(e.host)
	case s.code != http.StatusUnauthorized && s.code != http.StatusForbidden:
		return fault.Failed.Errorf(reason.RegistryError, "%s: %w", e.name.Name(), err)
	case !own:
		// A signed URL has expired, and the registry will sign another.
		return fmt.Errorf("%s: redirected to %s: %w", e.host, s.redirected.Host, err)
	case s.code == http.StatusUnauthorized && e.admitted.Load() && strings.HasPrefix(e.session.Load().authorization, "Bearer "):
		// The token service accepted the login a moment ago, so the token is at fault, not the credentials.
		return fmt.Errorf("%s rejects a fresh token: %w", e.host, err)
	default:
		current := e.session.Load()
		return e.denied(err, current == nil || current.anonymous)
	}
	return fmt.Errorf("%s: %w", e.host, err)
}

func (e *endpoint) denied(err error, anonymous bool) error {
	remedy := "it does not accept the credentials from %s: check the name, or log in again"
	if anonymous {
		remedy = "found no credentials for it in %s: check the name, or log in and give the file as --authfile"
	}
	return fault.Failed.Errorf(reason.Unauthorized, "%s: %w; "+remedy, e.name.Name(), err, describeAuthFile(e.authFile))
}

func proxyRefusal(host string) error {
	return fault.Failed.Errorf(reason.Proxy, "the proxy for %s wants a login: check the user and password in the proxy's URL", host)
}

func (e *endpoint) explainNetwork(err error) error {
	if bad, ok := errors.AsType[x509.CertificateInvalidError](err); ok && bad.Reason == x509.Expired {
		return clockError(e.host, bad.Cert, time.Now())
	}
	dir := "/etc/containers/certs.d/" + reference.Domain(e.name)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return fault.Failed.Errorf(reason.TLS, "%s: %w: put its CA in %s/ca.crt", e.host, err, dir)
	case isTLSAlert(err) && (strings.Contains(err.Error(), "certificate") || strings.Contains(err.Error(), "handshake failure")):
		return fault.Failed.Errorf(reason.TLS, "%s: %w: if it wants a client certificate, put one in %s, as client.cert and client.key", e.host, err, dir)
	case errors.Is(err, http.ErrSchemeMismatch):
		return fault.Failed.Errorf(reason.TLS, "%s speaks plain HTTP: mark it insecure in registries.conf, or name an image in it together with --tls-verify=false", e.host)
	case err.Error() == http.StatusText(http.StatusProxyAuthRequired): // all that net/http tells of a refused CONNECT
		return proxyRefusal(e.host)
	}
	return fmt.Errorf("%s: %w", e.host, err)
}

func clockError(host string, cert *x509.Certificate, now time.Time) error {
	format := func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 MST") }
	if now.Before(cert.NotBefore) {
		return fault.Later.Errorf(reason.Clock, "this machine's clock says %s, before the certificate of %s was issued (%s): set the clock, or wait for time synchronisation",
			format(now), host, format(cert.NotBefore))
	}
	return fault.Later.Errorf(reason.CertificateExpired, "the certificate of %s expired on %s, and this machine's clock says %s: set the clock, or renew the certificate",
		host, format(cert.NotAfter), format(now))
}

// isTLSAlert reports whether the peer speaks TLS and rejected the connection.
func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// isClassified reports whether err has a fault kind, and so must not be retried.
func isClassified(err error) bool {
	kind, _ := fault.Of(err)
	return errors.Is(err, kind)
}

// Blame turns wrong bytes into "try later", which does not count against the image. A proxy or a cache may
// have changed them, and we cannot tell that from a damaged original.
func (r *Repository) Blame(err error) error { return blameDownload(err) }

func blameDownload(err error) error {
	if !errors.Is(err, unpack.ErrWrongBytes) {
		return err
	}
	// Quote the refusal instead of wrapping it, so that errors.Is does not find it.
	return fault.Later.Errorf(reason.DamagedDownload, "%w, so try again later; if this keeps happening, the registry's copy is damaged: %s", oci.ErrDamagedDownload, err.Error())
}
