package secureboot

import (
	"crypto/sha256"
	"crypto/x509"
	"slices"
)

// keys is a list such as db or dbx.
type keys struct {
	certs []*x509.Certificate
	// hashes are SHA-256, of programs or of the signed part of certificates.
	hashes []string
}

// The GUIDs of the kinds of entry, as they are stored.
const (
	kindCertificate = "\xa1\x59\xc0\xa5\xe4\x94\xa7\x4a\x87\xb5\xab\x15\x5c\x2b\xf0\x72"
	kindProgramHash = "\x26\x16\xc4\xc1\x4c\x50\x92\x40\xac\xa9\x41\xf9\x36\x93\x43\x28"
	kindCertHash    = "\x92\xa4\xd2\x3b\xc0\x96\x79\x40\xb4\x20\xfc\xf9\x8e\xf1\x03\xed"
)

// parseKeys reads EFI signature lists. Like firmware, it skips unknown kinds of entry. The library's reader fails
// on them.
func parseKeys(data []byte) (k keys) {
	const headerSize, ownerSize = 28, 16
	for len(data) >= headerSize {
		size, first, each := int(le.Uint32(data[16:])), headerSize+int(le.Uint32(data[20:])), int(le.Uint32(data[24:]))
		if size > len(data) || first > size || each < ownerSize+sha256.Size {
			break
		}
		for entries := data[first:size]; len(entries) >= each; entries = entries[each:] {
			switch entry := entries[ownerSize:each]; string(data[:16]) {
			case kindProgramHash, kindCertHash:
				k.hashes = append(k.hashes, string(entry[:sha256.Size]))
			case kindCertificate:
				if c, err := x509.ParseCertificate(entry); err == nil {
					k.certs = append(k.certs, c)
				}
			}
		}
		data = data[size:]
	}
	return k
}

// vendorKeys are built into a shim: those that it trusts, and those that it refuses.
func (p *Program) vendorKeys() (trusted, refused keys) {
	// Two sizes, and then two offsets.
	section := p.Section(".vendor_cert")
	part := func(at int) []byte {
		if len(section) < 16 || int(le.Uint32(section[at:]))+int(le.Uint32(section[at+8:])) > len(section) {
			return nil
		}
		return section[le.Uint32(section[at+8:]):][:le.Uint32(section[at:])]
	}
	if c, err := x509.ParseCertificate(part(0)); err == nil {
		return keys{certs: []*x509.Certificate{c}}, parseKeys(part(4))
	}
	return parseKeys(part(0)), parseKeys(part(4))
}

// covers reports whether the list has the program, one of its signers, or an issuer of one.
func (k keys) covers(p *Program) bool {
	for _, c := range slices.Concat(p.chains...) {
		sum := sha256.Sum256(c.RawTBSCertificate)
		if slices.Contains(k.hashes, string(sum[:])) || slices.ContainsFunc(k.certs, func(listed *x509.Certificate) bool { return listed.Equal(c) || issued(listed, c) }) {
			return true
		}
	}
	return slices.Contains(k.hashes, p.hash)
}

func (k keys) without(other keys) keys {
	k.certs = slices.DeleteFunc(slices.Clone(k.certs), func(c *x509.Certificate) bool { return slices.ContainsFunc(other.certs, c.Equal) })
	return k
}
