package persist

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// trustLockKey, below /etc, is a public key whose private half nobody has.
const trustLockKey = "osupgrade/trust/settings-lost.pub"

// trustLockFile, below /etc, asks for a signature by that key. Since it is
// ordinary configuration, every release obeys it. It clears the keyless signers too,
// as any one signer would do.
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
	if err := WriteFile(etc, trustLockKey, public); err != nil {
		return err
	}
	return WriteFile(etc, trustLockFile, []byte(trustLock))
}

// TrustLocked fails while the node refuses every image since its settings were lost.
func TrustLocked(c config.Config) error {
	if !slices.ContainsFunc(c.Trust.Keys, func(key string) bool { return strings.HasSuffix(key, trustLockKey) }) {
		return nil
	}
	return fault.Refused.Errorf(reason.TrustLost,
		"this node's settings were lost, and may have asked for a signature: restore them and delete the node's /etc/%s, or name a key with --key", trustLockFile)
}

// LockTrustIfOrphaned covers trust settings that e2fsck may have moved to
// lost+found. It says so if it did.
func (d Dir) LockTrustIfOrphaned(info deployment.Info) (actions []string, err error) {
	orphans, err := d.names("lost+found")
	if err != nil || len(orphans) == 0 || len(info.Signers) == 0 || !d.Has(info.ID) {
		return nil, err
	}
	c, err := config.Load(config.Source{Etc: d.Etc(info.ID)})
	if err != nil || len(c.Trust.Keys)+len(c.Trust.Keyless)+len(c.Trust.Policy) > 0 {
		return nil, nil // either way, it takes no unsigned image
	}
	return []string{"no image is accepted until you restore the trust settings, which may be in lost+found, and delete /etc/" + trustLockFile}, lockTrust(d.Etc(info.ID))
}

// WriteFile adds a file to an /etc. A link in there cannot lead it onto the host.
func WriteFile(etc, name string, content []byte) error {
	root, err := os.OpenRoot(etc)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	return root.WriteFile(name, content, 0o644)
}
