package trust

import (
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/tlog"
	"github.com/sigstore/sigstore-go/pkg/verify"
)

// staleRootError describes a signature that claims a trusted identity, but was made with a service that the
// trusted root does not list. A forgery looks the same, so it is refused.
type staleRootError struct{ file, lacks string }

func (e *staleRootError) Error() string {
	return fmt.Sprintf("a signature in that name, but the trusted root %s lacks its %s: if that file is older than the signature, "+
		"replace it with a current trusted_root.json", e.file, e.lacks)
}

func isStaleRoot(err error) bool {
	_, ok := errors.AsType[*staleRootError](err)
	return ok
}

// missingAuthority names the service that a signature needs and the root lacks,
// or lists only for another time. It is "" if there is none.
func missingAuthority(trusted *root.TrustedRoot, e verify.SignedEntity, cert *x509.Certificate) string {
	entries, _ := e.TlogEntries()
	stamps, _ := e.Timestamps()
	logged := slices.ContainsFunc(entries, func(entry *tlog.Entry) bool {
		log := trusted.RekorLogs()[hex.EncodeToString([]byte(entry.LogKeyID()))]
		return log != nil && (log.ValidityPeriodEnd.IsZero() || !entry.IntegratedTime().After(log.ValidityPeriodEnd))
	})
	if len(entries) > 0 && !logged && (len(trusted.RekorLogs()) > 0 || len(stamps) == 0) {
		return "transparency log"
	}
	chains, err := verify.VerifyLeafCertificate(cert.NotBefore, cert, trusted)
	if err != nil {
		return "certificate authority"
	}
	if len(trusted.CTLogs()) > 0 && verify.VerifySignedCertificateTimestamp(chains, 1, trusted) != nil {
		return "certificate transparency log"
	}
	// The time of signing comes from a log entry's inclusion promise. Without one, a timestamp must verify.
	if len(stamps) > 0 && (!logged || !slices.ContainsFunc(entries, (*tlog.Entry).HasInclusionPromise)) {
		if verified, _, _ := verify.VerifySignedTimestamp(e, trusted); len(verified) == 0 {
			return "timestamp authority"
		}
	}
	return ""
}
