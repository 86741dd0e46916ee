package tinyprog

import (
	"debug/elf"
	"encoding/binary"
	"math"
)

type amd64 struct{ bytes []byte }

// amd64Registers has the numbers of rdi, rsi, rdx, r10, r8, r9 and rax.
var amd64Registers = [...]byte{7, 6, 2, 10, 8, 9, 0}

// The REX prefix, and its bits: a 64-bit operand, and the fourth bit of each register's number.
const rex, rexWide, rexTarget, rexBase = 0x40, 8, 4, 1

func (*amd64) machine() elf.Machine { return elf.EM_X86_64 }
func (c *amd64) code() []byte       { return c.bytes }
func (c *amd64) emit(b ...byte)     { c.bytes = append(c.bytes, b...) }

func (c *amd64) set(r register, value int64) {
	n := amd64Registers[r]
	if value >= 0 && value <= math.MaxUint32 {
		c.emit(rex|n>>3*rexBase, 0xb8|n&7) // mov r32, imm32
		c.bytes = binary.LittleEndian.AppendUint32(c.bytes, uint32(value))
		return
	}
	c.emit(rex|rexWide|n>>3*rexBase, 0xb8|n&7) // mov r64, imm64
	c.bytes = binary.LittleEndian.AppendUint64(c.bytes, uint64(value))
}

func (c *amd64) load(r register, w Width) {
	n := amd64Registers[r]
	prefix := rex | n>>3*(rexTarget|rexBase)
	c.emit(map[Width][]byte{
		Uint8:  {prefix, 0x0f, 0xb6},     // movzx r32, byte [r]
		Uint16: {prefix, 0x0f, 0xb7},     // movzx r32, word [r]
		Uint32: {prefix, 0x8b},           // mov r32, [r]
		Int64:  {prefix | rexWide, 0x8b}, // mov r64, [r]
	}[w]...)
	c.emit(n&7<<3 | n&7)
}

func (c *amd64) store(w Width) {
	c.emit(map[Width][]byte{
		Uint8:  {0x40, 0x88, 0x3e}, // mov [rsi], dil
		Uint16: {0x66, 0x89, 0x3e}, // mov [rsi], di
		Uint32: {0x89, 0x3e},       // mov [rsi], edi
		Int64:  {0x48, 0x89, 0x3e}, // mov [rsi], rdi
	}[w]...)
}

func (c *amd64) compute(op operation) {
	c.emit(map[operation][]byte{
		add:        {0x48, 0x01, 0xf7},             // add rdi, rsi
		multiply:   {0x48, 0x0f, 0xaf, 0xfe},       // imul rdi, rsi
		and:        {0x48, 0x21, 0xf7},             // and rdi, rsi
		xor:        {0x48, 0x31, 0xf7},             // xor rdi, rsi
		shiftRight: {0x89, 0xf1, 0x48, 0xd3, 0xef}, // mov ecx, esi; shr rdi, cl
	}[op]...)
}

func (c *amd64) stackPointer() { c.emit(0x48, 0x89, 0xe7) } // mov rdi, rsp

func (c *amd64) syscall(call Syscall) {
	c.set(callNumber, call.amd64)
	c.emit(0x0f, 0x05)       // syscall
	c.emit(0x48, 0x89, 0xc7) // mov rdi, rax
}

func (c *amd64) jump(when relation) int {
	opcode := map[relation]byte{equal: 0x84, unequal: 0x85, less: 0x8c, notLess: 0x8d}[when]
	c.emit(0x48, 0x39, 0xf7)         // cmp rdi, rsi
	c.emit(0x0f, opcode, 0, 0, 0, 0) // je, jne, jl or jge
	return len(c.bytes)
}

func (c *amd64) aim(end, target int) {
	binary.LittleEndian.PutUint32(c.bytes[end-4:], uint32(target-end))
}
