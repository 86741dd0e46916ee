// Package tinyprog writes static Linux programs of a few kilobytes, for amd64 and arm64.
// It is for places where a Go program, with its runtime, is too large.
//
// Each method of Program appends machine code. The only type is a signed 64-bit
// integer, which may be an address. Every variable is global and starts as zero.
package tinyprog

import (
	"bytes"
	"fmt"
)

// Value is a Const or a Var.
type Value interface {
	into(cpu processor, r register)
}

// Const is a number, or an address, that is known when the program is written.
type Const int64

// Var is a variable of the program.
type Var struct{ address Const }

func (c Const) into(cpu processor, r register) { cpu.set(r, int64(c)) }

func (v Var) into(cpu processor, r register) {
	v.address.into(cpu, r)
	cpu.load(r, Int64)
}

// Width is the size of an integer in memory. Those below 64 bits have no sign.
type Width uint32

// The widths. Each is the base 2 logarithm of its bytes.
const (
	Uint8 Width = iota
	Uint16
	Uint32
	Int64
)

// Program is one that is being written.
type Program struct {
	cpu  processor
	data []byte
	// zeroed counts the bytes of variables and buffers.
	zeroed int64
	// Stack is the address of argc. The pointers of argv follow it, then a zero, then those of the environment.
	Stack Var
}

// Build calls write to generate a program, and returns its ELF file. The program exits with 0 when it reaches its
// end.
func Build(arch string, write func(*Program)) ([]byte, error) {
	p := &Program{}
	switch arch {
	case "amd64":
		p.cpu = &amd64{}
	case "arm64":
		p.cpu = &arm64{}
	default:
		return nil, fmt.Errorf("cannot write a program for the architecture %q", arch)
	}
	p.cpu.stackPointer()
	p.Stack = p.result()
	write(p)
	p.Call(Exit, Const(0))
	return p.link()
}

// Bytes gives the address of a copy of b.
func (p *Program) Bytes(b []byte) Const {
	at := bytes.Index(p.data, b)
	if at < 0 {
		at, p.data = len(p.data), append(p.data, b...)
	}
	return Const(dataAddress + headersSize + at)
}

// String gives the address of s, which ends in a zero byte.
func (p *Program) String(s string) Const { return p.Bytes([]byte(s + "\x00")) }

// Buffer gives the address of so many zero bytes.
func (p *Program) Buffer(size int64) Const {
	at := p.zeroed
	p.zeroed += (size + 7) &^ 7
	return Const(zeroedAddress + at)
}

// Var makes a variable, and sets it.
func (p *Program) Var(initial Value) Var {
	initial.into(p.cpu, 0)
	return p.result()
}

// Set changes a variable.
func (p *Program) Set(v Var, to Value) { p.Store(Int64, v.address, to) }

// Load reads memory.
func (p *Program) Load(w Width, address Value) Var {
	address.into(p.cpu, 0)
	p.cpu.load(0, w)
	return p.result()
}

// Store writes memory.
func (p *Program) Store(w Width, address, v Value) {
	p.operands(v, address)
	p.cpu.store(w)
}

// Add gives a + b.
func (p *Program) Add(a, b Value) Var { return p.compute(add, a, b) }

// Mul gives a * b.
func (p *Program) Mul(a, b Value) Var { return p.compute(multiply, a, b) }

// And gives a & b.
func (p *Program) And(a, b Value) Var { return p.compute(and, a, b) }

// Xor gives a ^ b.
func (p *Program) Xor(a, b Value) Var { return p.compute(xor, a, b) }

// ShiftRight gives a >> b, and fills with zeros.
func (p *Program) ShiftRight(a, b Value) Var { return p.compute(shiftRight, a, b) }

// Call makes a system call. Omitted arguments are zero. On failure the result is the negated errno.
func (p *Program) Call(call Syscall, args ...Value) Var {
	p.operands(args...)
	for r := register(len(args)); r < callNumber; r++ {
		p.cpu.set(r, 0)
	}
	p.cpu.syscall(call)
	return p.result()
}

func (p *Program) compute(op operation, a, b Value) Var {
	p.operands(a, b)
	p.cpu.compute(op)
	return p.result()
}

func (p *Program) operands(values ...Value) {
	for r, v := range values {
		v.into(p.cpu, register(r))
	}
}

// result keeps register 0 in a new variable.
func (p *Program) result() Var {
	v := Var{p.Buffer(8)}
	v.address.into(p.cpu, 1)
	p.cpu.store(Int64)
	return v
}
