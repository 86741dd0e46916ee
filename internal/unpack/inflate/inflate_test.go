package inflate

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// sample mixes what makes the decoder take different ways: rare bytes with
// long codes, noise, runs with short periods, and matches up to the window.
func sample(r *rand.Rand, size int) []byte {
	var b []byte
	for len(b) < size {
		n := 1 + r.IntN(1<<r.IntN(13))
		switch kind := r.IntN(4); {
		case kind == 0:
			for range n {
				b = append(b, byte(r.ExpFloat64()*float64(1+size%20)))
			}
		case kind == 1 || len(b) == 0:
			for range n % (1 + size%5000) {
				b = append(b, byte(r.Uint32()))
			}
		default:
			distance := 1 + r.IntN(min(len(b), 1<<r.IntN(16)))
			for range n {
				b = append(b, b[len(b)-distance])
			}
		}
	}
	return b[:size]
}

func compress(tb testing.TB, data []byte, level int, header gzip.Header) []byte {
	var b bytes.Buffer
	w, err := gzip.NewWriterLevel(&b, level)
	testenv.Check(tb, err)
	w.Header = header
	_, err = w.Write(data[:len(data)/3])
	testenv.Check(tb, errors.Join(err, w.Flush()))
	_, err = w.Write(data[len(data)/3:])
	testenv.Check(tb, errors.Join(err, w.Close()))
	return b.Bytes()
}

var levels = []int{gzip.NoCompression, gzip.HuffmanOnly, gzip.BestSpeed, gzip.DefaultCompression}

func TestRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	wrappers := []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader}
	for i := range 120 {
		data := sample(r, r.IntN(1<<(1+i%21)))
		stream := compress(t, data, levels[r.IntN(len(levels))], gzip.Header{Name: "n", Comment: "c", Extra: make([]byte, i*500)})
		got, err := io.ReadAll(NewReader(wrappers[i%len(wrappers)](bytes.NewReader(slices.Concat(stream, stream)))))
		if err != nil || !bytes.Equal(got, slices.Concat(data, data)) {
			t.Fatalf("sample %d of %d bytes: got %d, %v", i, len(data), len(got), err)
		}
	}
}

func TestTheGzipProgramsOutput(t *testing.T) {
	self, err := os.Executable()
	testenv.Check(t, err)
	want, err := os.ReadFile(self)
	testenv.Check(t, err)
	got, err := io.ReadAll(NewReader(strings.NewReader(testenv.Run(t, "gzip", "-c", self))))
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d of %d bytes, %v", len(got), len(want), err)
	}
}

func TestEveryCutIsAnError(t *testing.T) {
	failure := errors.New("connection reset")
	for _, level := range levels {
		stream := compress(t, sample(rand.New(rand.NewPCG(3, 4)), 1500), level, gzip.Header{Name: "name"})
		for n := range len(stream) {
			if _, err := io.ReadAll(NewReader(bytes.NewReader(stream[:n]))); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("level %d, cut at %d: %v", level, n, err)
			}
			if _, err := io.ReadAll(NewReader(io.MultiReader(bytes.NewReader(stream[:n+1]), iotest.ErrReader(failure)))); !errors.Is(err, failure) {
				t.Fatalf("level %d, failure at %d: %v", level, n+1, err)
			}
		}
	}
}

// agree holds a stream to compress/gzip's verdict, and returns what that decoded.
func agree(t *testing.T, stream []byte) (want []byte) {
	t.Helper()
	std, wantErr := gzip.NewReader(bytes.NewReader(stream))
	if wantErr == nil {
		want, wantErr = io.ReadAll(std)
	}
	got, err := io.ReadAll(NewReader(bytes.NewReader(stream)))
	if (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes and %v, want %d and %v, from %x", len(got), err, len(want), wantErr, stream)
	}
	return want
}

// agreeOnDeflate gives the data the trailer that fits it, which no mutation
// would find, so that every valid stream is accepted.
func agreeOnDeflate(t *testing.T, data []byte) {
	t.Helper()
	rest := bytes.NewReader(data)
	out, _ := io.ReadAll(flate.NewReader(rest))
	stream := slices.Concat([]byte("\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x00"), data[:len(data)-rest.Len()])
	agree(t, binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(stream, crc32.ChecksumIEEE(out)), uint32(len(out))))
}

func TestDamageIsJudgedAsByTheStandardLibrary(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 60 {
		stream := compress(t, sample(r, r.IntN(3000)), levels[r.IntN(len(levels))], gzip.Header{})
		for range 50 {
			damaged := slices.Clone(stream)
			damaged[r.IntN(min(len(damaged), 8<<r.IntN(8)))] ^= 1 << r.IntN(8)
			agree(t, damaged)
			agreeOnDeflate(t, damaged[10:])
		}
	}
	for _, n := range []int{maxString - 1, maxString} {
		agree(t, compress(t, nil, 1, gzip.Header{Name: strings.Repeat("n", n)}))
	}
	checked := []byte("\x1f\x8b\x08\x02\x00\x00\x00\x00\x00\x00")
	checked = binary.LittleEndian.AppendUint16(checked, uint16(crc32.ChecksumIEEE(checked)))
	if got := agree(t, append(checked, compress(t, []byte("x"), 1, gzip.Header{})[10:]...)); string(got) != "x" {
		t.Errorf("with a header checksum: %q", got)
	}
}

func FuzzAgainstTheStandardLibrary(f *testing.F) {
	r := rand.New(rand.NewPCG(7, 8))
	for _, level := range levels {
		for _, size := range []int{0, 20, 400} {
			stream := compress(f, sample(r, size), level, gzip.Header{})
			f.Add(stream)
			f.Add(stream[10:])
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		agree(t, data)
		agreeOnDeflate(t, data)
	})
}
