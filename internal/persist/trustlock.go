package persist

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"os"
	"path"

	"github.com/sigstore/sigstore/pkg/cryptoutils"
)

// TrustLockKey, below /etc, is a public key whose private half nobody has.
const TrustLockKey = "osupgrade/trust/settings-lost.pub"

// TrustLockFile, below /etc, asks for a signature by that key. Since it is
// ordinary configuration, every release obeys it.
const TrustLockFile = "osupgrade/config.d/zz-settings-lost.yaml"

const trustLock = `# This node's settings were lost, and they may have asked for signatures. So no
# image is accepted until you restore the trust settings, and delete this file.
trust:
  keys: [/etc/` + TrustLockKey + "]\n"

// LockTrust makes an /etc refuse every image, since its trust settings are unknown.
func LockTrust(etc string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	public, err := cryptoutils.MarshalPublicKeyToPEM(key.Public())
	if err != nil {
		return err
	}
	if err := WriteFile(etc, TrustLockKey, public); err != nil {
		return err
	}
	return WriteFile(etc, TrustLockFile, []byte(trustLock))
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
