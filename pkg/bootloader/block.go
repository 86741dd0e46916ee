package bootloader

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	blockSignature = "# GRUB Environment Block\n"
	sectorSize     = 512
	// The last variable of each of our blocks. It shows that the block is not truncated.
	endName = "end"
)

type variable struct{ name, value string }

// block is the content of a GRUB environment block, in order.
type block []variable

// parseBlock accepts what grub.cfg accepts, so that both see the same state.
func parseBlock(data []byte) (block, error) {
	rest, ok := bytes.CutPrefix(data, []byte(blockSignature))
	if !ok {
		return nil, errors.New("it is not a GRUB environment block")
	}
	var b block
	for len(rest) > 0 {
		if rest[0] == '#' {
			_, rest, _ = bytes.Cut(rest, []byte("\n"))
			continue
		}
		name, after, _ := bytes.Cut(rest, []byte("="))
		var value string
		if value, rest, ok = cutValue(after); ok {
			b = b.with(string(name), value)
		}
	}
	if b.get(endName) != "1" {
		return nil, errors.New("it is cut short")
	}
	return b, nil
}

func cutValue(data []byte) (value string, rest []byte, ok bool) {
	var unescaped []byte
	for i := 0; i < len(data); i++ {
		if data[i] == '\n' {
			return string(unescaped), data[i+1:], true
		}
		if data[i] == '\\' && i+1 < len(data) {
			i++
		}
		unescaped = append(unescaped, data[i])
	}
	return "", nil, false
}

func (b block) get(name string) string {
	for _, v := range b {
		if v.name == name {
			return v.value
		}
	}
	return ""
}

func (b block) with(name, value string) block {
	if i := slices.IndexFunc(b, func(v variable) bool { return v.name == name }); i >= 0 {
		b = slices.Clone(b)
		b[i].value = value
		return b
	}
	return append(slices.Clip(b), variable{name, value})
}

var escaper = strings.NewReplacer(`\`, `\\`, "\n", "\\\n")

// encode pads the block to size. The variables must fit in the first room bytes.
func (b block) encode(room, size int) ([]byte, error) {
	data := []byte(blockSignature)
	for _, v := range b {
		if v.name != endName {
			data = fmt.Appendf(data, "%s=%s\n", v.name, escaper.Replace(v.value))
		}
	}
	data = append(data, endName+"=1\n"...)
	if len(data) > room {
		return nil, fmt.Errorf("its variables need %d bytes, and only %d fit", len(data), room)
	}
	return append(data, bytes.Repeat([]byte("#"), size-len(data))...), nil
}
