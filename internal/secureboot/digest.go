package secureboot

import (
	"crypto/sha256"
	"fmt"
)

// Digest identifies the settings that decide what the firmware and shim would start.
func (f Firmware) Digest() string {
	hash := sha256.New()
	fmt.Fprintln(hash, f.Enforcing, f.lenient, f.level)
	for _, list := range []keys{f.db, f.dbx, f.mok, f.mokx} {
		for _, c := range list.certs {
			fmt.Fprintf(hash, "%x ", c.Raw)
		}
		fmt.Fprintf(hash, "%x\n", list.hashes)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}
