package beneath

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// File is an open regular file. Unlike an os.File it makes no extra system call when it is opened, which
// matters because most files take only four.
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

// BypassCache makes Read take its bytes from the disk, where the filesystem can.
func (f File) BypassCache() { _, _ = unix.FcntlInt(uintptr(f), unix.F_SETFL, unix.O_DIRECT) }

// Read implements io.Reader. To bypass the cache, p must be whole pages.
func (f File) Read(p []byte) (int, error) {
	for retried := false; ; {
		n, err := unix.Read(int(f), p)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EINVAL) && !retried:
			// Direct I/O has refused the alignment. Go through the cache, which accepts any.
			_, _ = unix.FcntlInt(uintptr(f), unix.F_SETFL, 0)
			retried = true
		case err != nil:
			return 0, err
		case n == 0 && len(p) > 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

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
