package bootloader_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/osupgrade/osupgrade/internal/layout/grub"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

type files = map[string]string

func directory(t *testing.T, parts ...files) string {
	dir := t.TempDir()
	for _, part := range parts {
		for name, content := range part {
			testenv.Check(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
			testenv.Check(t, os.WriteFile(dir+"/"+name, []byte(content), 0o644))
		}
	}
	return dir
}

const needed = "part_gpt fat ext2 normal configfile loadenv test echo linux"

// world has the authority that signs shims, and a distribution's.
type world struct {
	*testing.T
	maker, vendor testsign.EFIAuthority
}

func newWorld(t *testing.T) world {
	if testenv.Need(t, "grub-mkimage", "mtype"); runtime.GOARCH != "amd64" {
		t.Skip("the programs are for amd64")
	}
	return world{t, testsign.NewEFIAuthority(t, "Microsoft Corporation UEFI CA 2011"), testsign.NewEFIAuthority(t, "Vendor")}
}

func sbat(program string, generation int) string {
	return fmt.Sprintf("sbat,1,SBAT,sbat,1,-\n%s,%d,Upstream,%[1]s,%[2]d,-\n%[1]s.test,1,Test,%[1]s,%[2]d.0,-\n", program, generation)
}

// shim revokes the generations of GRUB before its own.
func (w world) shim(generation int) string {
	return w.maker.Sign(w, w.vendor.Shim(sbat("shim", generation), fmt.Sprint("sbat,1\ngrub,", generation)))
}

func (w world) grub(generation int, prefix, modules string) string {
	dir := directory(w.T, files{"sbat": sbat("grub", generation)})
	testenv.Run(w, "grub-mkimage", append([]string{"-O", "x86_64-efi", "-p", prefix, "--sbat", dir + "/sbat", "-o", dir + "/grub"}, strings.Fields(modules)...)...)
	program, err := os.ReadFile(dir + "/grub")
	testenv.Check(w, err)
	return w.vendor.Sign(w, string(program))
}

func (w world) kernel() files {
	return files{".osupgrade/vmlinuz": w.vendor.Sign(w, testsign.EFIProgram(files{".text": "kernel"}))}
}

func (w world) fedora(shim, grub int) files {
	const dir = "boot/efi/EFI/fedora/"
	return files{
		dir + "shimx64.efi": w.shim(shim), dir + "grubx64.efi": w.grub(grub, "/EFI/fedora", needed),
		dir + "mmx64.efi": w.vendor.Sign(w, testsign.EFIProgram(files{".text": "MokManager"})),
	}
}

// firmware enforces, and trusts the maker unless the variables say otherwise.
func (w world) firmware(variables files) string {
	const security, shim = "-d719b2cb-3d3a-4596-a3bc-dad00e67656f", "-605dab50-e046-4300-abb6-3dd810dd8b23"
	guids := files{"SecureBoot": "-8be4df61-93ca-11d2-aa0d-00e098032b8c", "db": security, "dbx": security, "SbatLevelRT": shim, "MokListRT": shim}
	all, stored := files{"SecureBoot": "\x01", "db": w.maker.List(w)}, files{}
	maps.Copy(all, variables)
	for name, value := range all {
		stored["efivars/"+name+guids[name]] = "\x06\x00\x00\x00" + value
	}
	return directory(w.T, stored)
}

// installed has shim and GRUB of generation 2.
func (w world) installed() bootloader.Chain {
	path := directory(w.T, files{"disk": ""}) + "/disk"
	testenv.Check(w, os.Truncate(path, 4<<30))
	disk, err := partition.Open(path, partition.Offline)
	testenv.Check(w, err)
	w.Cleanup(func() { _ = disk.Close() })
	testenv.Check(w, disk.Create(partition.Plan{}))
	root := directory(w.T, w.fedora(2, 2), w.kernel())
	loader, err := bootloader.Build(w.Context(), runtime.GOARCH)
	testenv.Check(w, err)
	loader.PreferSigned(root)
	grub := bootloader.At(w.TempDir())
	testenv.Check(w, grub.WriteScript())
	testenv.Check(w, grub.Install(loader, disk))
	return bootloader.Chain{GRUB: grub, Disk: disk, EFI: w.firmware(nil), Kept: []string{root}}
}

func onESP(c bootloader.Chain, name string) string {
	esp, _ := c.Disk.Find(partition.ESP)
	out, _ := exec.Command("mtype", "-i", fmt.Sprint(c.Disk.File().Name(), "@@", esp.Start), "::EFI/"+name).Output()
	return string(out)
}

func TestANewerLoaderIsFoundAtEachFamilysPaths(t *testing.T) {
	w := newWorld(t)
	mok := w.vendor.Sign(t, testsign.EFIProgram(files{".text": "newer"}))
	suseShim := w.maker.Sign(t, w.vendor.Shim(sbat("shim", 3), "\x00"+strings.Join(strings.Split(`\grub.efi\MokManager.efi.`, ""), "\x00")))
	for _, c := range []struct{ shimAt, grubAt, mokAt, shim, prefix, grubName, mokName string }{
		{"boot/efi/EFI/fedora/shimx64.efi", "boot/efi/EFI/fedora/grubx64.efi", "boot/efi/EFI/fedora/mmx64.efi", w.shim(3), "fedora", "grubx64.efi", "mmx64.efi"},
		{"usr/lib/efi/shim/16/EFI/centos/shimx64.efi", "usr/lib/efi/grub2/2.12/EFI/centos/grubx64.efi", "usr/lib/efi/shim/16/EFI/centos/mmx64.efi", w.shim(3), "centos", "grubx64.efi", "mmx64.efi"},
		{"usr/share/efi/x86_64/shim.efi", "usr/share/grub2/x86_64-efi/grub.efi", "usr/share/efi/x86_64/MokManager.efi", suseShim, "BOOT", "grub.efi", "MokManager.efi"},
	} {
		chain, grub := w.installed(), w.grub(3, "/EFI/"+c.prefix, needed)
		root := directory(t, files{c.shimAt: c.shim, c.grubAt: grub, c.mokAt: mok})
		actions, err := chain.Update(root)
		if err != nil || onESP(chain, "BOOT/BOOTX64.EFI") != c.shim || onESP(chain, "BOOT/"+c.grubName) != grub || onESP(chain, "BOOT/"+c.mokName) != mok ||
			!strings.HasPrefix(onESP(chain, c.prefix+"/grub.cfg"), "# Written by osupgrade") {
			t.Errorf("%s did not reach the disk: %q, %v", c.shimAt, actions, err)
		}
		if again, err := chain.Update(root); again != nil || err != nil {
			t.Errorf("%s, a second time: %q, %v", c.shimAt, again, err)
		}
	}
}

func TestALoaderThatCouldStrandTheNodeIsWithheld(t *testing.T) {
	w := newWorld(t)
	other := testsign.NewEFIAuthority(t, "Microsoft UEFI CA 2023")
	laterMaker, otherVendor := world{t, other, w.vendor}, world{t, w.maker, other}
	for name, c := range map[string]struct {
		image, variables files
		offline, taken   bool
		says             string
	}{
		"older":                       {image: w.fedora(1, 1)},
		"a newer shim, an older GRUB": {image: w.fedora(3, 1)},
		"a shim that revokes GRUB":    {image: w.fedora(3, 2), says: "demands generation 3 of grub"},
		"a certificate not in db":     {image: laterMaker.fedora(3, 3), says: "db lacks the certificate for it (Microsoft UEFI CA 2023)"},
		"the same, seen offline":      {image: laterMaker.fedora(3, 3), offline: true, says: "firmware cannot be checked from here"},
		"the same, once db has it":    {image: laterMaker.fedora(3, 3), variables: files{"db": w.maker.List(t) + other.List(t)}, taken: true},
		"revoked":                     {image: laterMaker.fedora(3, 3), variables: files{"db": w.maker.List(t) + other.List(t), "dbx": other.List(t)}, says: "dbx revokes it"},
		"below the firmware's level":  {image: w.fedora(3, 3), variables: files{"SbatLevelRT": "sbat,1\nshim,4\n"}, says: "demands generation 4 of shim"},
		"another vendor's":            {image: otherVendor.fedora(3, 3), says: "would refuse the kernel"},
		"Secure Boot off, for now":    {image: laterMaker.fedora(3, 3), variables: files{"SecureBoot": "\x00"}, says: "db lacks"},
		"a GRUB that lacks a module": {
			image: files{"boot/efi/EFI/a/shimx64.efi": w.shim(3), "boot/efi/EFI/a/grubx64.efi": w.grub(3, "/EFI/a", "part_gpt fat normal linux")}, says: "lacks the module ext2",
		},
	} {
		chain := w.installed()
		if chain.EFI = w.firmware(c.variables); c.offline {
			chain.EFI = ""
		}
		before := onESP(chain, "BOOT/BOOTX64.EFI") + onESP(chain, "BOOT/grubx64.efi")
		_, err := chain.Update(directory(t, c.image))
		taken := before != onESP(chain, "BOOT/BOOTX64.EFI")+onESP(chain, "BOOT/grubx64.efi")
		if taken != c.taken || (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: taken is %v: %v", name, taken, err)
		}
	}
}

func TestAReviewWarnsOfTheFirmware(t *testing.T) {
	w := newWorld(t)
	chain := w.installed()
	r, err := chain.Review(chain.Kept[0])
	if err != nil || r.Refused != nil || r.Newer != "" || r.Installed != "shim 2.0 and GRUB 2.0" || r.LacksCertificate != "Microsoft UEFI CA 2023" {
		t.Errorf("%+v, %v", r, err)
	}
	chain.EFI = w.firmware(files{"SbatLevelRT": "sbat,1\ngrub,3\n"})
	if r, _ := chain.Review(chain.Kept[0]); r.Refused == nil || !strings.Contains(r.Refused.Error(), "GRUB 2.0 would be refused") {
		t.Errorf("%+v", r)
	}
}

func TestAKernelThatSecureBootWouldRefuse(t *testing.T) {
	w := newWorld(t)
	chain, owner := w.installed(), testsign.NewEFIAuthority(t, "Owner")
	image := fstest.MapFS{"kernel": {Data: []byte(owner.Sign(t, testsign.EFIProgram(files{".text": "own"})))}}
	if err := chain.CheckKernel(image, "kernel"); err == nil || !strings.Contains(err.Error(), "mokutil --import") {
		t.Errorf("got %v", err)
	}
	for _, variables := range []files{{"MokListRT": owner.List(t)}, {"SecureBoot": "\x00"}} {
		chain.EFI = w.firmware(variables)
		testenv.Check(t, chain.CheckKernel(image, "kernel"))
	}
}

func TestAnUpdateRestoresADamagedShimAndNeverAnOlderOne(t *testing.T) {
	w := newWorld(t)
	chain := w.installed()
	esp, _ := chain.Disk.Find(partition.ESP)
	put := func(name, content string) {
		testenv.Run(t, "mcopy", "-o", "-i", fmt.Sprint(chain.Disk.File().Name(), "@@", esp.Start), directory(t, files{"f": content})+"/f", "::EFI/BOOT/"+name)
	}
	shim := onESP(chain, "BOOT/BOOTX64.EFI")
	put("BOOTX64.EFI", shim[:len(shim)/2])
	if actions, err := chain.Update(directory(t, w.fedora(1, 1))); err != nil || onESP(chain, "BOOT/BOOTX64.EFI") != shim {
		t.Errorf("shim is not the one that was installed: %q, %v", actions, err)
	}

	// An earlier release replaces the loader, and knows of no copy.
	newer := w.shim(3)
	put("BOOTX64.EFI", newer)
	put("grubx64.efi", w.grub(3, "/EFI/fedora", needed))
	put("mmx64.efi", "rot")
	if actions, err := chain.RepairESP(t.Context(), nil); err != nil || onESP(chain, "BOOT/BOOTX64.EFI") != newer || len(espFaults(t, chain)) > 0 {
		t.Errorf("the newer shim is gone, or the ESP is still damaged: %q, %v", actions, err)
	}
}

func TestEnrollingAKeyChangesTheFirmwaresDigest(t *testing.T) {
	w := newWorld(t)
	digest := func(variables files) string { return grub.Firmware(w.firmware(variables)) }
	if before := digest(nil); before != digest(files{}) || before == digest(files{"MokListRT": w.vendor.List(t)}) || before == digest(files{"SecureBoot": "\x00"}) {
		t.Error("the digest does not follow the keys")
	}
}

// espFaults judges the ESP by itself, without the copy on the boot partition.
func espFaults(t testing.TB, chain bootloader.Chain) []error {
	faults, _ := bootloader.At(t.TempDir()).ESPFaults(chain.Disk)
	return faults
}
