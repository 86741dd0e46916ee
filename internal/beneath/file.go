package beneath

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// File is an open regular file. Unlike an os.File it costs no system call
// beyond the open, which counts when most files take only four.
type File int

// ReadAt implements io.ReaderAt.
func (f File) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) {
		n, err := unix.Pread(int(f), p[done:], offset+int64(done))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, err
		case n == 0:
			return done, io.EOF
		default:
			done += n
		}
	}
	return done, nil
}

// Reader reads the first size bytes.
func (f File) Reader(size int64) io.Reader { return io.NewSectionReader(f, 0, size) }

// WriteAt implements io.WriterAt.
func (f File) WriteAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) {
		n, err := unix.Pwrite(int(f), p[done:], offset+int64(done))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, err
		case n == 0:
			return done, io.ErrShortWrite
		default:
			done += n
		}
	}
	return done, nil
}

// Close releases the descriptor, and reports a write that failed late.
func (f File) Close() error { return unix.Close(int(f)) }
