package bootloader

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// builtCore is the host's core image, as it would lie at sector 1.
func builtCore(tb testing.TB) (core, partition []byte) {
	testenv.Need(tb, "grub-mkimage")
	if runtime.GOARCH != "amd64" {
		tb.Skip("only amd64 has a BIOS")
	}
	var l Loader
	testenv.Check(tb, l.buildBIOS(tb.Context()))
	return l.core, append(bytes.Clone(l.core), make([]byte, sectorSize)...)
}

func TestOneFlippedBitKeepsACoreFromUnpacking(t *testing.T) {
	built, partition := builtCore(t)
	core, streamAt := findValidCore(partition, 1)
	if !bytes.Equal(core, built) {
		t.Fatalf("found a core of %d bytes, not %d", len(core), len(built))
	}
	for at := streamAt; at < len(built)-sectorSize; at += 4999 {
		partition[at] ^= 1 << (at % 8)
		if core, _ := findValidCore(partition, 1); core != nil {
			t.Errorf("damage at byte %d passed", at)
		}
		partition[at] = built[at]
	}
}

func FuzzCore(f *testing.F) {
	_, partition := builtCore(f)
	f.Add(partition)
	f.Fuzz(func(t *testing.T, partition []byte) {
		core, streamAt := findValidCore(partition, 1)
		if core == nil {
			return
		}
		// A repair writes only the core, so nothing after it may matter.
		alone := append(bytes.Clone(core), make([]byte, sectorSize)...)
		if again, at := findValidCore(alone, 1); !bytes.Equal(again, core) || at != streamAt {
			t.Errorf("a core of %d bytes, written by itself, is found with %d", len(core), len(again))
		}
		alone[streamAt] ^= 1
		if len(core)-streamAt > sectorSize && sameBuild(core, alone, streamAt) {
			t.Error("a core with another stream is taken for the same build")
		}
	})
}
