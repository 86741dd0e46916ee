package tardiff

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/klauspost/compress/zstd"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Source is a file of the old image.
type Source struct {
	io.ReaderAt
	io.Closer
	Size int64
}

// Opener opens a source. The path comes from the patch, and is not trusted.
type Opener func(path string) (Source, error)

// maxDictionary bounds the source of an opDictionary, and its frame's window.
const maxDictionary = 16 << 20

// Memory tells from the first bytes of a patch how much reading it takes, or 0 if they are not a patch's.
func Memory(head []byte) int64 {
	switch {
	case bytes.HasPrefix(head, []byte(magic1)):
		return window(head)
	case bytes.HasPrefix(head, []byte(magic2)):
		return window(head) + 2*maxDictionary
	}
	return 0
}

func window(head []byte) int64 {
	var frame zstd.Header
	if frame.Decode(head[len(magic1):]) == nil && frame.SingleSegment {
		frame.WindowSize = frame.FrameContentSize
	}
	return int64(min(max(frame.WindowSize, UsualMemory), 1<<40))
}

// Reader yields the tar that a patch describes. It does not verify that tar.
type Reader struct {
	decoder *zstd.Decoder
	ops     *bufio.Reader
	open    Opener
	// allowsDictionary is set by version 2.
	allowsDictionary bool

	op   byte
	left int64 // of the operation's N
	// frame decodes the opDictionary that is under way.
	frame *zstd.Decoder

	source   sourceReader
	position int64

	output, maxOutput int64
	// work is the least output that would justify the operations so far.
	work int64
}

// NewReader fails if the patch needs more than so much memory, and its Read if the tar is larger than maxSize.
func NewReader(patch io.Reader, open Opener, memory, maxSize int64) (*Reader, error) {
	buffered := bufio.NewReader(patch)
	head, err := buffered.Peek(len(magic1) + zstd.HeaderMaxSize)
	if err != nil && err != io.EOF { //nolint:errorlint // A wrapped EOF is a failure of the source.
		return nil, err
	}
	if need := Memory(head); need == 0 {
		return nil, errors.New("it is not a tar-diff")
	} else if need > memory {
		return nil, fmt.Errorf("it needs %s of memory, and the limit is %s", text.Bytes(need), text.Bytes(memory))
	}
	r := &Reader{open: open, maxOutput: maxSize, allowsDictionary: bytes.HasPrefix(head, []byte(magic2))}
	limit := window(head)
	_, _ = buffered.Discard(len(magic1))
	if r.decoder, err = newDecoder(buffered, limit); err != nil {
		return nil, err
	}
	r.ops = bufio.NewReaderSize(r.decoder, 64<<10)
	return r, nil
}

func newDecoder(r io.Reader, window int64, options ...zstd.DOption) (*zstd.Decoder, error) {
	return zstd.NewReader(r, append(options, zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderMaxWindow(uint64(window)), zstd.WithDecoderMaxMemory(uint64(window)))...)
}

// Close releases the source and the memory.
func (r *Reader) Close() {
	r.source.close()
	r.decoder.Close()
}

func (r *Reader) Read(p []byte) (n int, err error) {
	for n == 0 && len(p) > 0 && err == nil {
		switch {
		case r.frame != nil:
			n, err = r.readFrame(p)
		case r.left > 0:
			n, err = r.readOp(p[:min(int64(len(p)), r.left)])
		default:
			err = r.next()
		}
	}
	if r.output += int64(n); r.output > r.maxOutput {
		return 0, fmt.Errorf("it produces more than %s", text.Bytes(r.maxOutput))
	}
	return n, err
}

// next starts an operation. A patch may end only between operations.
func (r *Reader) next() (err error) {
	if r.op, err = r.ops.ReadByte(); err != nil {
		return err
	}
	number, err := binary.ReadUvarint(r.ops)
	if err != nil {
		return cutShort(err)
	}
	if number > math.MaxInt64/2 {
		return fmt.Errorf("an operation has the length %d", number)
	}
	if r.work += outputPerOp; r.work > r.output+spareOps*outputPerOp {
		return errors.New("it has too many operations for the size of its output")
	}
	switch n := int64(number); {
	case r.op == opData, r.op == opCopy, r.op == opAdd:
		r.left = n
	case r.op == opSeek:
		r.position = n
	case r.op == opOpen:
		return r.openSource(n)
	case r.op == opDictionary && r.allowsDictionary:
		return r.startFrame(n)
	default:
		return fmt.Errorf("it has the unknown operation %d", r.op)
	}
	return nil
}

func (r *Reader) openSource(length int64) error {
	if length > maxPath {
		return fmt.Errorf("it has a path of %d bytes", length)
	}
	path := make([]byte, length)
	if _, err := io.ReadFull(r.ops, path); err != nil {
		return cutShort(err)
	}
	r.source.close()
	source, err := r.open(string(path))
	r.source.Source, r.position = source, 0
	r.work += outputPerOpen
	return err
}

func (r *Reader) readOp(p []byte) (int, error) {
	if r.op == opCopy {
		if err := r.source.readAt(p, r.position); err != nil {
			return 0, err
		}
	} else if _, err := io.ReadFull(r.ops, p); err != nil {
		return 0, cutShort(err)
	}
	if r.op == opAdd {
		if err := r.source.addTo(p, r.position); err != nil {
			return 0, err
		}
	}
	if r.left -= int64(len(p)); r.op != opData {
		r.position += int64(len(p))
	}
	return len(p), nil
}

func (r *Reader) startFrame(length int64) (err error) {
	if r.source.Size > maxDictionary {
		return fmt.Errorf("it has a dictionary of %s, and the limit is %s", text.Bytes(r.source.Size), text.Bytes(maxDictionary))
	}
	dictionary := make([]byte, r.source.Size)
	if err := r.source.readAt(dictionary, 0); err != nil {
		return err
	}
	r.work += outputPerOpen + r.source.Size/256
	// A frame may be long and produce nothing, so its own bytes count as output.
	if length > r.maxOutput-r.output {
		return fmt.Errorf("it has a frame of %s", text.Bytes(length))
	}
	r.maxOutput -= length
	r.frame, err = newDecoder(io.LimitReader(r.ops, length), maxDictionary, zstd.WithDecoderDictRaw(0, dictionary))
	return err
}

func (r *Reader) readFrame(p []byte) (int, error) {
	n, err := r.frame.Read(p)
	if err == io.EOF { //nolint:errorlint // io.Reader's contract
		r.frame.Close()
		r.frame, err = nil, nil
	}
	return n, err
}

func cutShort(err error) error {
	if err == io.EOF { //nolint:errorlint // io.Reader's contract
		return io.ErrUnexpectedEOF
	}
	return err
}
