package bootloader

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/secureboot"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// maxProgram bounds each part of a loader. Two loaders must fit on the ESP.
const maxProgram = 12 << 20

// signedLoader is a distribution's shim and GRUB, which go together.
type signedLoader struct {
	efi        firmware
	shim, grub *secureboot.Program
	inside     grubContents
	// These may be nil. The signed GRUB lacks the hashsum module, and loads it if Secure Boot is off. If that is on,
	// the kernel's signature replaces the checksum.
	mokManager, hashsum []byte
}

func newSignedLoader(efi firmware, shim, grub *secureboot.Program) *signedLoader {
	if shim == nil || grub == nil {
		return nil
	}
	return &signedLoader{efi: efi, shim: shim, grub: grub, inside: readGRUB(grub)}
}

// parseSigned returns nil unless the data is an intact, signed program for this processor.
func parseSigned(data []byte, efi firmware) *secureboot.Program {
	if p, err := secureboot.Parse(data); err == nil && p.Signed() && p.Arch == efi.arch {
		return p
	}
	return nil
}

func (s *signedLoader) String() string {
	return fmt.Sprintf("shim %s and GRUB %s", s.shim.Version(), s.grub.Version())
}

func (f firmware) glob(tree fs.FS, pattern string) []string {
	const maxMatches = 8
	names, _ := fs.Glob(tree, strings.NewReplacer("{arch}", f.suffix, "{cpu}", f.cpu, "{platform}", f.platform).Replace(pattern))
	return names[:min(len(names), maxMatches)]
}

func loaderPlaces() (places []family.Loader) {
	for _, f := range family.All {
		places = append(places, f.Loaders...)
	}
	return places
}

func offersSigned(tree fs.FS, efi firmware) bool {
	return slices.ContainsFunc(loaderPlaces(), func(l family.Loader) bool {
		return len(efi.glob(tree, l.Shim)) > 0 && len(efi.glob(tree, l.GRUB)) > 0
	})
}

// findSigned takes the first place in the tree at root that has both programs, or returns nil.
func findSigned(root string, efi firmware) *signedLoader {
	if root == "" {
		return nil
	}
	tree := os.DirFS(root)
	newest := func(pattern string) (best *secureboot.Program) {
		for _, name := range efi.glob(tree, pattern) {
			if p := parseSigned(readWithin(tree, name, maxProgram), efi); p != nil && (best == nil || secureboot.Compare(p, best) > 0) {
				best = p
			}
		}
		return best
	}
	for _, place := range loaderPlaces() {
		if s := newSignedLoader(efi, newest(place.Shim), newest(place.GRUB)); s != nil {
			if p := newest(place.MokManager); p != nil {
				s.mokManager = p.Data
			}
			s.hashsum = readWithin(tree, "usr/lib/grub/"+efi.platform+"/hashsum.mod", maxProgram)
			return s
		}
	}
	return nil
}

// readWithin follows links as the booted image would. It gives nil for what it cannot read.
func readWithin(tree fs.FS, name string, limit int64) []byte {
	resolved, info, err := judge.Resolve(tree, name)
	if err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil
	}
	if data, err := fs.ReadFile(tree, resolved); err == nil && int64(len(data)) == info.Size() {
		return data
	}
	return nil
}

// installedSigned gives nil if the disk has none, or a damaged one.
func installedSigned(disk *partition.Disk) *signedLoader {
	efi := firmwares[disk.Arch()]
	s := newSignedLoader(efi, parseSigned(readESP(disk, efi.bootFile()), efi), parseSigned(readESP(disk, efi.file("grub")), efi))
	if s == nil {
		return nil
	}
	if p := parseSigned(readESP(disk, s.mokManagerFile()), efi); p != nil {
		s.mokManager = p.Data
	}
	if module := readESP(disk, s.hashsumFile()); moduleName(module) != "" {
		s.hashsum = module
	}
	return s
}

// files maps to nil the files that an earlier loader may have left, so that they are deleted.
func (s *signedLoader) files(script []byte) espFiles {
	files := espFiles{
		s.efi.bootFile(): s.shim.Data, s.efi.file("grub"): s.grub.Data, s.inside.dir + "/" + scriptName: script,
		s.efi.file("mm"): nil, suseGRUB: nil, suseMokManager: nil, s.hashsumFile(): s.hashsum,
	}
	if files[s.mokManagerFile()] = s.mokManager; shimStarts(s.shim, suseGRUB) {
		files[suseGRUB] = s.grub.Data
	}
	return files
}

// SUSE builds its shim with names of its own.
const suseGRUB, suseMokManager = bootDir + "/grub.efi", bootDir + "/MokManager.efi"

func (s *signedLoader) mokManagerFile() string {
	if shimStarts(s.shim, suseMokManager) {
		return suseMokManager
	}
	return s.efi.file("mm")
}

func (s *signedLoader) hashsumFile() string { return hashsumFile(s.inside.dir, s.efi) }

func hashsumFile(dir string, efi firmware) string { return dir + "/" + efi.platform + "/hashsum.mod" }

// shimStarts looks for the file's name in shim, which has it in UTF-16.
func shimStarts(shim *secureboot.Program, file string) bool {
	name := strings.Split(`\`+path.Base(file), "")
	return bytes.Contains(shim.Data, []byte(strings.Join(name, "\x00")+"\x00"))
}

// checkModules fails if grub.cfg needs a module that is not built in. Under Secure Boot, GRUB cannot load modules.
func (s *signedLoader) checkModules(disk *partition.Disk) error {
	for _, name := range []string{"part_gpt", "fat", "ext2", filesystemModule(disk), "normal", "configfile", "loadenv", "test", "echo", "linux"} {
		if !slices.Contains(s.inside.modules, name) && (name != "linux" || !slices.Contains(s.inside.modules, "linuxefi")) {
			return fmt.Errorf("that GRUB lacks the module %s, and could not boot this disk", name)
		}
	}
	return nil
}
