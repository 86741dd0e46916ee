package tinyprog

import (
	"debug/elf"
	"encoding/binary"
)

type arm64 struct{ bytes []byte }

// arm64Registers has the numbers of x0 to x5, and x8.
var arm64Registers = [...]uint32{0, 1, 2, 3, 4, 5, 8}

func (*arm64) machine() elf.Machine { return elf.EM_AARCH64 }
func (c *arm64) code() []byte       { return c.bytes }

func (c *arm64) emit(instruction uint32) {
	c.bytes = binary.LittleEndian.AppendUint32(c.bytes, instruction)
}

func (c *arm64) set(r register, value int64) {
	n := arm64Registers[r]
	c.emit(0xd2800000 | uint32(uint16(value))<<5 | n) // movz xn, #bits
	for quarter := uint32(1); quarter < 4; quarter++ {
		if bits := uint32(uint16(value >> (16 * quarter))); bits != 0 {
			c.emit(0xf2800000 | quarter<<21 | bits<<5 | n) // movk xn, #bits, lsl #(16 * quarter)
		}
	}
}

func (c *arm64) load(r register, w Width) {
	n := arm64Registers[r]
	c.emit(0x39400000 | uint32(w)<<30 | n<<5 | n) // ldrb, ldrh or ldr xn, [xn]
}

func (c *arm64) store(w Width) { c.emit(0x39000020 | uint32(w)<<30) } // strb, strh or str x0, [x1]

func (c *arm64) compute(op operation) {
	c.emit(map[operation]uint32{
		add:        0x8b010000, // add x0, x0, x1
		multiply:   0x9b017c00, // mul x0, x0, x1
		and:        0x8a010000, // and x0, x0, x1
		xor:        0xca010000, // eor x0, x0, x1
		shiftRight: 0x9ac12400, // lsr x0, x0, x1
	}[op])
}

func (c *arm64) stackPointer() { c.emit(0x910003e0) } // mov x0, sp

func (c *arm64) syscall(call Syscall) {
	c.set(callNumber, call.arm64)
	c.emit(0xd4000001) // svc #0
}

func (c *arm64) jump(when relation) int {
	condition := map[relation]uint32{equal: 0x0, unequal: 0x1, less: 0xb, notLess: 0xa}[when]
	c.emit(0xeb01001f)             // cmp x0, x1
	c.emit(0x54000000 | condition) // b.eq, b.ne, b.lt or b.ge
	return len(c.bytes)
}

// aim sets a jump's target. The distance is 19 bits wide, and counts instructions from the jump itself.
func (c *arm64) aim(end, target int) {
	jump, distance := c.bytes[end-4:], uint32((target-end)/4+1)&(1<<19-1)
	binary.LittleEndian.PutUint32(jump, binary.LittleEndian.Uint32(jump)|distance<<5)
}
