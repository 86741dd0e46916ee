package testsign

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"debug/pe"
	"encoding/binary"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"testing"

	"github.com/foxboron/go-uefi/authenticode"
	"github.com/foxboron/go-uefi/efi/signature"
	"github.com/foxboron/go-uefi/efi/util"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// EFIAuthority is a certificate authority for Secure Boot, with one signer below it.
type EFIAuthority struct {
	Cert   *x509.Certificate
	signer *x509.Certificate
	key    *rsa.PrivateKey
}

// NewEFIAuthority makes one.
func NewEFIAuthority(tb testing.TB, name string) EFIAuthority {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testenv.Check(tb, err)
	issue := func(name string, parent *x509.Certificate) *x509.Certificate {
		c := &x509.Certificate{SerialNumber: big.NewInt(int64(len(name))), Subject: pkix.Name{CommonName: name}}
		if parent == nil {
			parent = c
		}
		der, err := x509.CreateCertificate(rand.Reader, c, parent, key.Public(), key)
		testenv.Check(tb, err)
		c, err = x509.ParseCertificate(der)
		testenv.Check(tb, err)
		return c
	}
	root := issue(name, nil)
	return EFIAuthority{root, issue(name+" signer", root), key}
}

// Sign adds a signature to an EFI program.
func (a EFIAuthority) Sign(tb testing.TB, program string) string {
	parsed, err := authenticode.Parse(bytes.NewReader([]byte(program)))
	testenv.Check(tb, err)
	_, err = parsed.Sign(a.key, a.signer)
	testenv.Check(tb, err)
	return string(parsed.Bytes())
}

// List is the authority as an entry of db, dbx or the owner's keys.
func (a EFIAuthority) List(tb testing.TB) string {
	db := signature.NewSignatureDatabase()
	testenv.Check(tb, db.Append(signature.CERT_X509_GUID, util.EFIGUID{}, a.Cert.Raw))
	return string(db.Bytes())
}

// Shim has the shape of one that trusts this authority, and sets that SBAT level.
func (a EFIAuthority) Shim(sbat, level string) string {
	words := func(values ...int) (b []byte) {
		for _, v := range values {
			b = binary.LittleEndian.AppendUint32(b, uint32(v))
		}
		return b
	}
	return EFIProgram(map[string]string{
		".sbat": sbat, ".sbatlevel": string(words(0, 8, 8)) + level, ".vendor_cert": string(words(len(a.Cert.Raw), 0, 16, 16)) + string(a.Cert.Raw),
	})
}

// EFIProgram is one for amd64 with these sections, and no code.
func EFIProgram(sections map[string]string) string {
	const headers, alignment, namesAt = 1024, 512, 768
	var b, contents, names bytes.Buffer
	b.WriteString("MZ" + string(make([]byte, 0x3a)) + "\x40\x00\x00\x00PE\x00\x00")
	optional := pe.OptionalHeader64{Magic: 0x20b, SizeOfHeaders: headers, NumberOfRvaAndSizes: 16}
	_ = binary.Write(&b, binary.LittleEndian, pe.FileHeader{
		Machine: pe.IMAGE_FILE_MACHINE_AMD64, NumberOfSections: uint16(len(sections)), SizeOfOptionalHeader: uint16(binary.Size(optional)), PointerToSymbolTable: namesAt,
	})
	_ = binary.Write(&b, binary.LittleEndian, optional)
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		size := len(sections[name])/alignment*alignment + alignment
		h := pe.SectionHeader32{PointerToRawData: uint32(headers + contents.Len()), SizeOfRawData: uint32(size)}
		// A name is an offset into the table of names, which begins with its length.
		copy(h.Name[:], "/"+strconv.Itoa(4+names.Len()))
		names.WriteString(name + "\x00")
		contents.WriteString(sections[name] + string(make([]byte, size-len(sections[name]))))
		_ = binary.Write(&b, binary.LittleEndian, h)
	}
	b.Write(make([]byte, namesAt-b.Len()))
	_ = binary.Write(&b, binary.LittleEndian, uint32(4+names.Len()))
	b.Write(names.Bytes())
	return b.String() + string(make([]byte, headers-b.Len())) + contents.String()
}
