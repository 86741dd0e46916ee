package tinyprog

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
)

// The file has the headers, the data and the code, in that order. It is mapped
// twice from its start: once to run, and once to read and write.
const (
	// pageSize is the largest that an arm64 kernel uses.
	pageSize = 64 << 10

	codeAddress   = 4 << 20
	dataAddress   = 8 << 20
	zeroedAddress = dataAddress + pageSize

	fileHeaderSize, segmentHeaderSize, segmentCount = 64, 56, 3
	headersSize                                     = fileHeaderSize + segmentCount*segmentHeaderSize
)

func (p *Program) link() ([]byte, error) {
	// An arm64 instruction starts at a multiple of 4.
	data := slices.Concat(p.data, make([]byte, -len(p.data)&3))
	dataEnd := uint64(headersSize + len(data))
	size := dataEnd + uint64(len(p.cpu.code()))
	if size > pageSize {
		return nil, fmt.Errorf("the program has %d bytes, and the limit is %d", size, pageSize)
	}
	const load, run, write = uint32(elf.PT_LOAD), uint32(elf.PF_R | elf.PF_X), uint32(elf.PF_R | elf.PF_W)
	headers, err := binary.Append(nil, binary.LittleEndian, struct {
		File     elf.Header64
		Segments [segmentCount]elf.Prog64
	}{
		elf.Header64{
			Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(p.cpu.machine()), Version: uint32(elf.EV_CURRENT), Entry: codeAddress + dataEnd,
			Ehsize: fileHeaderSize, Phoff: fileHeaderSize, Phentsize: segmentHeaderSize, Phnum: segmentCount,
		},
		[...]elf.Prog64{
			{Type: load, Flags: run, Vaddr: codeAddress, Filesz: size, Memsz: size, Align: pageSize},
			{Type: load, Flags: write, Vaddr: dataAddress, Filesz: dataEnd, Memsz: uint64(pageSize + p.zeroed), Align: pageSize},
			// Without this, the kernel makes all memory executable.
			{Type: uint32(elf.PT_GNU_STACK), Flags: write},
		},
	})
	return slices.Concat(headers, data, p.cpu.code()), err
}
