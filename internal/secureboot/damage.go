package secureboot

import (
	"debug/pe"
	"errors"
	"slices"
)

// IsShim reports whether the program goes on to start a GRUB beside it.
func (p *Program) IsShim() bool { return p.file.Section(".vendor_cert") != nil }

// SameCode reports whether two programs differ at most in their signatures.
func (p *Program) SameCode(other *Program) bool { return p.hash == other.hash }

// Damage reports damage that is visible in the file itself. A changed byte is detected only in a signed file.
func (p *Program) Damage() error {
	cut := func(s *pe.Section) bool { return int64(s.Offset)+int64(s.Size) > int64(len(p.Data)) }
	switch {
	case slices.ContainsFunc(p.file.Sections, cut):
		return errors.New("it is cut short")
	case p.hasSignatures && !p.Signed():
		return errors.New("it does not match its signature")
	}
	return nil
}
