package secureboot

import (
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
)

func TestDebiansOwnLoaderIsUnderstood(t *testing.T) {
	load := func(path string) *Program {
		data, err := os.ReadFile(path)
		if err != nil {
			testenv.Missing(t, path)
		}
		p, err := Parse(data)
		testenv.Check(t, err)
		return p
	}
	shim, grub := load("/usr/lib/shim/shimx64.efi.signed"), load("/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed")
	firmware := Guesses(shim)[0]
	testenv.Check(t, firmware.CheckShim(shim))
	testenv.Check(t, firmware.CheckUnder(shim, grub))
	if err := firmware.CheckShim(grub); err == nil || !strings.Contains(err.Error(), "Debian Secure Boot CA") {
		t.Errorf("without shim, GRUB gets %v", err)
	}
	if len(shim.ownLevel()) < 2 || !strings.HasPrefix(grub.Version(), "2.") {
		t.Errorf("shim's level is %v, and GRUB's version %s", shim.ownLevel(), grub.Version())
	}
	grub.Data[len(grub.Data)/2]++
	if changed, err := Parse(grub.Data); err != nil || changed.Signed() {
		t.Errorf("a changed GRUB still counts as signed: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	ca := testsign.NewEFIAuthority(f, "Vendor")
	f.Add([]byte(ca.Sign(f, ca.Shim("shim,4,a,b,15.8\n", "grub,4\n"))), []byte(ca.List(f)))
	f.Fuzz(func(t *testing.T, program, list []byte) {
		p, err := Parse(program)
		if err != nil {
			return
		}
		err = Firmware{db: parseKeys(list)}.CheckUnder(p, p)
		if Compare(p, p) != 0 || strings.ContainsAny(p.Version(), "\n\x1b") || err != nil && strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("it is %q, and gets %v", p.Version(), err)
		}
	})
}
