package tardiff

import (
	"errors"
	"fmt"
)

// readAhead serves the short operations that follow each other in a changed program.
const readAhead = 8 << 10

// sourceReader reads the open source, if there is one.
type sourceReader struct {
	Source
	buffer [readAhead]byte
	// held is the part of the buffer that has the source's bytes from start on.
	held  []byte
	start int64
}

func (s *sourceReader) close() {
	if s.Closer != nil {
		_ = s.Close()
	}
	s.Source, s.held = Source{}, nil
}

// readAt fills p, or fails.
func (s *sourceReader) readAt(p []byte, offset int64) error {
	if len(p) >= readAhead {
		return s.readExactly(p, offset)
	}
	return s.inPieces(p, offset, func(to, from []byte) { copy(to, from) })
}

// addTo adds the source's bytes to those of p.
func (s *sourceReader) addTo(p []byte, offset int64) error {
	return s.inPieces(p, offset, func(to, from []byte) {
		for i, b := range from {
			to[i] += b
		}
	})
}

func (s *sourceReader) inPieces(p []byte, offset int64, use func(to, from []byte)) error {
	for len(p) > 0 {
		if offset < s.start || offset >= s.start+int64(len(s.held)) {
			s.held = nil
			piece := s.buffer[:max(1, min(readAhead, s.Size-offset))]
			if err := s.readExactly(piece, offset); err != nil {
				return err
			}
			s.held, s.start = piece, offset
		}
		from := s.held[offset-s.start:]
		n := min(len(p), len(from))
		use(p[:n], from[:n])
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

func (s *sourceReader) readExactly(p []byte, offset int64) error {
	if s.ReaderAt == nil {
		return errors.New("it reads before it has opened a file")
	}
	if int64(len(p)) > s.Size-offset {
		return errors.New("it reads past the end of a file")
	}
	if n, err := s.ReadAt(p, offset); n < len(p) {
		return fmt.Errorf("a local file cannot be read: %w", cutShort(err))
	}
	return nil
}
