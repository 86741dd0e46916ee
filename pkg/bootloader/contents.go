package bootloader

import (
	"bytes"
	"debug/elf"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/secureboot"
)

// grubContents is what grub-mkimage has built into a GRUB for UEFI.
type grubContents struct {
	modules []string
	// dir is the directory below efiDir where it looks for grub.cfg.
	dir string
	// complete is set if every object could be read, up to the prefix, which is the last.
	complete bool
}

var vendorPrefix = regexp.MustCompile(`(?i)^(?:\(.*\))?/EFI/([\w-]{1,32})/?$`)

// readGRUB walks the section mods: a header, and then objects that each begin with a kind and a size.
func readGRUB(grub *secureboot.Program) grubContents {
	const headerSize, objectHeaderSize, kindModule, kindPrefix = 24, 8, 0, 3
	// With no prefix, it looks beside itself.
	found := grubContents{dir: bootDir}
	objects := grub.Section("mods")
	if len(objects) < headerSize || string(objects[:4]) != "mimg" {
		return found
	}
	for objects = objects[headerSize:]; len(objects) >= objectHeaderSize; {
		size := int(le.Uint32(objects[4:]))
		if size < objectHeaderSize || size > len(objects) {
			break
		}
		switch content := objects[objectHeaderSize:size]; le.Uint32(objects) {
		case kindModule:
			found.modules = append(found.modules, moduleName(content))
		case kindPrefix:
			found.complete = !slices.Contains(found.modules, "")
			if m := vendorPrefix.FindStringSubmatch(unix.ByteSliceToString(content)); m != nil {
				found.dir = m[1]
			}
		}
		objects = objects[size:]
	}
	return found
}

func moduleName(module []byte) string {
	f, err := elf.NewFile(bytes.NewReader(module))
	if err != nil || f.Section(".modname") == nil || f.Section(".modname").Size > 64 {
		return ""
	}
	name, _ := f.Section(".modname").Data()
	return unix.ByteSliceToString(name)
}
