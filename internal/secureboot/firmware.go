package secureboot

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Firmware is one machine's Secure Boot settings.
type Firmware struct {
	// Enforcing is false if the firmware would start any program.
	Enforcing bool

	db, dbx, mok, mokx keys
	level              []component
	// lenient is set if the owner has told shim to check nothing.
	lenient bool
}

// ReadFirmware takes /sys/firmware/efi, and the shim that started the machine or nil.
// It fails with fs.ErrNotExist where there are no EFI variables.
func ReadFirmware(dir string, shim *Program) (f Firmware, err error) {
	const global, security, ofShim = "-8be4df61-93ca-11d2-aa0d-00e098032b8c", "-d719b2cb-3d3a-4596-a3bc-dad00e67656f", "-605dab50-e046-4300-abb6-3dd810dd8b23"
	if names, _ := os.ReadDir(filepath.Join(dir, "efivars")); dir == "" || len(names) == 0 {
		return f, fs.ErrNotExist
	}
	read := func(name string, attributes int) []byte {
		data, readErr := os.ReadFile(filepath.Join(dir, name))
		if readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
			err = readErr
		}
		return data[min(attributes, len(data)):]
	}
	variable := func(name string) []byte { return read("efivars/"+name, 4) }
	// A list that is too long for an EFI variable is complete only in the kernel's own copy.
	ownerKeys := func(name string) keys {
		return parseKeys(append(read("mok-variables/"+name, 0), variable(name+ofShim)...))
	}
	f = Firmware{
		Enforcing: string(variable("SecureBoot"+global)) == "\x01", lenient: string(variable("MokSBStateRT"+ofShim)) == "\x01",
		db: parseKeys(variable("db" + security)), dbx: parseKeys(variable("dbx" + security)),
		mok: ownerKeys("MokListRT"), mokx: ownerKeys("MokListXRT"), level: parseComponents(variable("SbatLevelRT" + ofShim)),
	}
	if shim != nil {
		// Shim adds its own keys to that list, and another shim would not have them.
		own, _ := shim.vendorKeys()
		f.mok = f.mok.without(own)
	}
	return f, err
}

// Guesses lists the minimal firmwares that would start this shim: for each of its signatures, one that trusts only
// that signature's issuer.
func Guesses(shim *Program) (list []Firmware) {
	for _, chain := range shim.chains {
		list = append(list, Firmware{db: keys{certs: chain[min(1, len(chain)-1):][:1]}, level: shim.ownLevel()})
	}
	return list
}

// CheckShim says why the firmware would not start shim.
func (f Firmware) CheckShim(shim *Program) error {
	switch {
	case f.dbx.covers(shim):
		return errors.New("the firmware's dbx revokes it")
	case !f.db.covers(shim):
		return fmt.Errorf("the firmware's db lacks the certificate for it (%s)", describeIssuers(shim))
	}
	return f.checkLevels(shim, shim)
}

// CheckUnder says why that shim would not start a GRUB or a kernel.
func (f Firmware) CheckUnder(shim, p *Program) error {
	trusted, refused := shim.vendorKeys()
	switch {
	case f.lenient:
		return nil
	case f.dbx.covers(p), f.mokx.covers(p), refused.covers(p):
		return errors.New("the firmware's dbx or shim's own list revokes it")
	case !trusted.covers(p) && !f.db.covers(p) && !f.mok.covers(p):
		return fmt.Errorf("neither shim nor the firmware has the certificate for it (%s)", describeIssuers(p))
	}
	return f.checkLevels(shim, p)
}

// CheckListed is like CheckUnder for the shim that booted the machine, when its file is not available. It relies
// on shim adding its own keys to the owner's list, so pass a nil shim to ReadFirmware.
func (f Firmware) CheckListed(p *Program) error {
	switch {
	case f.lenient:
		return nil
	case f.dbx.covers(p), f.mokx.covers(p):
		return errors.New("the firmware's dbx or shim's own list revokes it")
	case !f.db.covers(p) && !f.mok.covers(p):
		return fmt.Errorf("neither shim nor the firmware has the certificate for it (%s)", describeIssuers(p))
	}
	return nil
}

func (f Firmware) checkLevels(shim, p *Program) error {
	if err := p.meets(f.level); err != nil {
		return fmt.Errorf("the firmware's SBAT level %w", err)
	}
	if err := p.meets(shim.ownLevel()); err != nil {
		return fmt.Errorf("shim's SBAT level %w", err)
	}
	return nil
}

func describeIssuers(p *Program) string {
	return text.Line(text.Clip(cmp.Or(strings.Join(p.issuers(), " or "), "it is not signed"), 120))
}

// LacksSuccessor names the certificate that the firmware needs for future shims, or returns "". Microsoft's older
// certificate expired in June 2026, but programs that it has signed still work.
func (f Firmware) LacksSuccessor() string {
	const expired, successor = "Microsoft Corporation UEFI CA 2011", "Microsoft UEFI CA 2023"
	has := func(name string) bool {
		return slices.ContainsFunc(f.db.certs, func(c *x509.Certificate) bool { return c.Subject.CommonName == name })
	}
	if has(expired) && !has(successor) {
		return successor
	}
	return ""
}
