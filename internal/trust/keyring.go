package trust

import (
	"bytes"
	"fmt"
	"io"
	"regexp"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
)

var (
	// A block must start a line, so that a commented-out key is not read.
	armourStart = regexp.MustCompile(`(?m)^\x{feff}?[ \t]*(-----BEGIN PGP (?:PUBLIC|PRIVATE) KEY BLOCK-----)`)
	armourEnd   = regexp.MustCompile(`-----END PGP (?:PUBLIC|PRIVATE) KEY BLOCK-----`)
)

// binaryKeyring converts every ASCII-armoured key in a file to binary. The OpenPGP library would read only the
// first, and keyrings can be joined only in binary form.
func binaryKeyring(file []byte) ([]byte, error) {
	// Try the binary form first: a binary key's user id may contain any text, even an armour header.
	if keys, err := openpgp.ReadKeyRing(bytes.NewReader(file)); err == nil && len(keys) > 0 || !armourStart.Match(file) {
		return file, nil
	}
	var keyring bytes.Buffer
	for n := 1; ; n++ {
		start := armourStart.FindSubmatchIndex(file)
		if start == nil {
			return keyring.Bytes(), nil
		}
		file = file[start[2]:]
		end := armourEnd.FindIndex(file)
		// A block that has lost its last line must not swallow the next.
		if end == nil || armourStart.Match(file[start[3]-start[2]:end[0]]) {
			return nil, damagedKey(n, io.ErrUnexpectedEOF)
		}
		block, err := armor.Decode(bytes.NewReader(file[:end[1]]))
		if err == nil {
			_, err = keyring.ReadFrom(block.Body)
		}
		if err != nil {
			return nil, damagedKey(n, err)
		}
		file = file[end[1]:]
	}
}

func damagedKey(n int, err error) error {
	return fmt.Errorf("GPG key %d is damaged (%w): export it again with gpg --armor --export", n, err)
}
