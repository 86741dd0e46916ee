package rescue

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
)

// trustLockKey, below /etc, is a public key whose private half nobody has.
const trustLockKey = "osupgrade/trust/settings-lost.pub"

// trustLockFile, below /etc, requires a signature by that key. Since it is
// ordinary configuration, every release obeys it. It clears the keyless signers too,
// since a signature by any one signer is enough.
const trustLockFile = "osupgrade/config.d/zz-settings-lost.yaml"

const trustLock = `# This node's settings were lost, and they may have asked for signatures. So no
# image is accepted until you restore the trust settings, and delete this file.
trust:
  keys: [/etc/` + trustLockKey + `]
  keyless: []
`

// lockTrust makes an /etc refuse every image, since its trust settings are unknown.
func lockTrust(etc string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	public, err := cryptoutils.MarshalPublicKeyToPEM(key.Public())
	if err != nil {
		return err
	}
	if err := persist.WriteFile(etc, trustLockKey, public); err != nil {
		return err
	}
	return persist.WriteFile(etc, trustLockFile, []byte(trustLock))
}

// CheckTrustLock fails while the node refuses every image because its settings were lost.
func CheckTrustLock(c config.Config) error {
	if !slices.ContainsFunc(c.Trust.Keys, func(key string) bool { return strings.HasSuffix(key, trustLockKey) }) {
		return nil
	}
	return fault.Refused.Errorf(reason.TrustLost,
		"this node's settings were lost, and may have asked for a signature: restore them and delete the node's /etc/%s, or name a key with --key", trustLockFile)
}

// LockTrustIfOrphaned makes the node refuse every image if e2fsck may have moved
// its trust settings to lost+found. It returns what it did.
func LockTrustIfOrphaned(data persist.Dir, info deployment.Info) (actions []string, err error) {
	orphans, err := files.Names(data.Path(persist.LostFound))
	if err != nil || len(orphans) == 0 || len(info.Signers) == 0 || !data.HasEtc(info.ID) {
		return nil, err
	}
	c, err := config.Load(config.Source{Etc: data.Etc(info.ID)})
	if err != nil || len(c.Trust.Keys)+len(c.Trust.Keyless)+len(c.Trust.Policy) > 0 {
		return nil, nil // in both cases the node accepts no unsigned image
	}
	return []string{"no image is accepted until you restore the trust settings, which may be in lost+found, and delete /etc/" + trustLockFile}, lockTrust(data.Etc(info.ID))
}
