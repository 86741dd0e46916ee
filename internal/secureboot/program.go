// Package secureboot predicts whether the firmware and shim would start a program.
package secureboot

import (
	"bytes"
	"compress/gzip"
	"crypto"
	"crypto/x509"
	"debug/pe"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/foxboron/go-uefi/authenticode"
)

var le = binary.LittleEndian

// Program is an EFI program, such as shim, GRUB or a kernel.
type Program struct {
	Data []byte
	// Arch is as Go names it, or "".
	Arch string

	file *pe.File
	hash string
	// chains has, for each valid signature, the signer and then its issuers.
	chains [][]*x509.Certificate
	sbat   []component
	// hasSignatures is set even if none of them is valid.
	hasSignatures bool
}

// Parse succeeds for a program with no signature too.
func Parse(data []byte) (p *Program, err error) {
	// The libraries trust the sizes in the file.
	defer func() {
		if bug := recover(); bug != nil {
			p, err = nil, fmt.Errorf("it is not a complete EFI program: %v", bug)
		}
	}()
	p = &Program{Data: data}
	if p.file, err = pe.NewFile(bytes.NewReader(data)); err != nil || p.file.OptionalHeader == nil {
		return nil, errors.New("it is not an EFI program")
	}
	signed, err := authenticode.Parse(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("it is not a complete EFI program: %w", err)
	}
	p.Arch = map[uint16]string{pe.IMAGE_FILE_MACHINE_AMD64: "amd64", pe.IMAGE_FILE_MACHINE_ARM64: "arm64"}[p.file.Machine]
	p.hash, p.sbat = string(signed.Hash(crypto.SHA256)), parseComponents(p.Section(".sbat"))
	// The library would allocate whatever length an entry claims.
	const header, maxSignatures = 8, 8
	table := data[signed.Datadir.VirtualAddress:][:signed.Datadir.Size]
	p.hasSignatures = len(table) > 0
	for n := 0; len(table) > header && n < maxSignatures; n++ {
		length := int(le.Uint32(table))
		if chain := p.verify(table[header:length]); chain != nil {
			p.chains = append(p.chains, chain)
		}
		table = table[min((length+7)&^7, len(table)):]
	}
	return p, nil
}

// ParseKernel is Parse for a kernel as GRUB hands it to shim, which is unpacked if it is a gzip file.
func ParseKernel(data []byte) (*Program, error) {
	const maxSize = 128 << 20
	if z, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		data, _ = io.ReadAll(io.LimitReader(z, maxSize)) // Parse refuses a part of one
	}
	return Parse(data)
}

// verify gives the signer and its issuers, or nil. Like firmware, it ignores their dates.
func (p *Program) verify(signature []byte) []*x509.Certificate {
	s, err := authenticode.ParseAuthenticode(signature)
	if err != nil || string(s.Digest) != p.hash {
		return nil
	}
	certs := s.Pkcs.Certs
	var chain []*x509.Certificate
	next := slices.IndexFunc(certs, func(c *x509.Certificate) bool {
		ok, _ := s.Pkcs.Verify(c)
		return ok
	})
	for next >= 0 {
		last := certs[next]
		chain, certs = append(chain, last), slices.Delete(slices.Clone(certs), next, next+1)
		next = slices.IndexFunc(certs, func(c *x509.Certificate) bool { return issued(c, last) })
	}
	return chain
}

func issued(issuer, c *x509.Certificate) bool {
	return bytes.Equal(issuer.RawSubject, c.RawIssuer) && issuer.CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature) == nil
}

// Section gives a section's content, or nil.
func (p *Program) Section(name string) []byte {
	s := p.file.Section(name)
	if s == nil || int64(s.Offset)+int64(s.Size) > int64(len(p.Data)) {
		return nil
	}
	return p.Data[s.Offset:][:s.Size]
}

// Signed reports whether the program has a valid signature, by anybody.
func (p *Program) Signed() bool { return len(p.chains) > 0 }

// issuers names who stands behind each signature.
func (p *Program) issuers() (names []string) {
	for _, chain := range p.chains {
		names = append(names, chain[0].Issuer.CommonName)
	}
	return names
}
