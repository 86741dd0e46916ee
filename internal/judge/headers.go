package judge

import (
	"bufio"
	"bytes"
	"debug/elf"
	"debug/pe"
	"encoding/binary"
	"io"
	"strings"
)

var le = binary.LittleEndian

// hasMagic reports whether b has magic at offset.
func hasMagic(b []byte, offset int, magic string) bool {
	return offset >= 0 && offset <= len(b) && bytes.HasPrefix(b[offset:], []byte(magic))
}

// programArch names the processor of an ELF file, or returns "".
func programArch(b []byte) string {
	if len(b) < programHead || !hasMagic(b, 0, elf.ELFMAG) {
		return ""
	}
	machine := elf.Machine(le.Uint16(b[18:]))
	if elf.Data(b[elf.EI_DATA]) == elf.ELFDATA2MSB {
		machine = elf.Machine(binary.BigEndian.Uint16(b[18:]))
	}
	switch machine {
	case elf.EM_NONE:
		return ""
	case elf.EM_X86_64:
		return "amd64"
	case elf.EM_AARCH64:
		return "arm64"
	}
	return strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))
}

// kernelHeader is what the start of a kernel file says about it. Any field may be unknown.
type kernelHeader struct {
	arch, version string
	unified       bool
}

// readKernelHeader parses the boot protocol headers of x86 and arm64, and the PE header of the EFI stub. An
// EFI zboot kernel has only the PE header.
func readKernelHeader(b []byte) kernelHeader {
	// Ubuntu's arm64 kernel is a gzip file, which GRUB unpacks.
	if inner := decompress(bufio.NewReader(bytes.NewReader(b))); inner != nil {
		defer inner.Close()
		b, _ = io.ReadAll(io.LimitReader(inner, kernelHead))
	}
	h := readPE(b)
	switch {
	case hasMagic(b, 0x38, "ARM\x64"):
		h.arch = "arm64"
	case hasMagic(b, 0x202, "HdrS") && len(b) > 0x237:
		if h.arch == "" {
			h.arch = "amd64"
		}
		if at := int(le.Uint16(b[0x20e:])) + 0x200; at > 0x200 && at < len(b) {
			if end := bytes.IndexAny(b[at:min(at+65, len(b))], " \x00"); end > 0 && !bytes.ContainsRune(b[at:at+end], '/') {
				h.version = string(b[at : at+end])
			}
		}
	}
	return h
}

func readPE(b []byte) kernelHeader {
	const coffSize, sectionSize = 24, 40
	var h kernelHeader
	if len(b) < 0x40 || !hasMagic(b, 0, "MZ") {
		return h
	}
	at := int(le.Uint32(b[0x3c:]))
	if !hasMagic(b, at, "PE\x00\x00") || at+coffSize > len(b) {
		return h
	}
	h.arch = map[uint16]string{
		pe.IMAGE_FILE_MACHINE_AMD64: "amd64", pe.IMAGE_FILE_MACHINE_ARM64: "arm64",
		pe.IMAGE_FILE_MACHINE_I386: "386", pe.IMAGE_FILE_MACHINE_RISCV64: "riscv64",
	}[le.Uint16(b[at+4:])]
	sections := at + coffSize + int(le.Uint16(b[at+20:]))
	hasSection := func(name string) bool {
		for i := range int(le.Uint16(b[at+6:])) {
			if hasMagic(b, sections+i*sectionSize, name) {
				return true
			}
		}
		return false
	}
	// A stub that only adds device trees is not a unified kernel: it gets its initramfs from GRUB.
	h.unified = hasSection(".linux\x00") && (hasSection(".initrd\x00") || !hasSection(".dtbauto"))
	return h
}
