package writelog

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestReplayOfARealLog(t *testing.T) {
	dir := t.TempDir()
	create := func(name string, size int64) *os.File {
		f, err := os.Create(filepath.Join(dir, name))
		testenv.Check(t, err)
		t.Cleanup(func() { _ = f.Close() })
		testenv.Check(t, f.Truncate(size))
		return f
	}
	content := func(f *os.File) []byte {
		data, err := os.ReadFile(f.Name())
		testenv.Check(t, err)
		return data
	}
	disk, log, replayed := create("disk", 1<<20), create("log", 0), create("replayed", 1<<20)
	testenv.Run(t, "qemu-io", "--cache", "writeback",
		"--image-opts", fmt.Sprintf("driver=blklogwrites,file.filename=%s,log.filename=%s,log-sector-size=512", disk.Name(), log.Name()),
		"-c", "write -P 1 0 64k", "-c", "write -P 2 4k 512", "-c", "flush",
		"-c", "write -z 8k 4k", "-c", "write -P 3 128k 64k", "-c", "flush")

	epochs, err := Read(log)
	testenv.Check(t, err)
	if len(epochs) != 2 || len(epochs[0]) != 2 || len(epochs[1]) != 2 {
		t.Fatalf("epochs: %+v", epochs)
	}
	testenv.Check(t, epochs[0].Apply(replayed, log))
	before, after := content(replayed), content(disk)
	for seed := range uint64(20) {
		testenv.Check(t, epochs[1].Subset(rand.New(rand.NewPCG(seed, 0))).Apply(replayed, log))
		for i, b := range content(replayed) {
			if b != before[i] && b != after[i] {
				t.Fatalf("seed %d: byte %d is neither the old nor the new", seed, i)
			}
		}
	}
	testenv.Check(t, epochs[1].Apply(replayed, log))
	if !bytes.Equal(content(replayed), after) {
		t.Error("the replayed disk differs from the real one")
	}
}
