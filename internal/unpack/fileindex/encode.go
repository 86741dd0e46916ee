package fileindex

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/gzip"
)

// Encoded is a list as it is stored.
type Encoded struct {
	list List
	// The bytes are in data, or in the file if that is set.
	data []byte
	file string
}

// Encode makes the stored form of the entries.
func (l List) Encode(entries iter.Seq[*Entry]) Encoded {
	var out bytes.Buffer
	_ = l.encode(&out, entries) // writes to memory cannot fail
	return Encoded{list: l, data: out.Bytes()}
}

// EncodeIn is Encode into a new file in dir, to save memory. If dir is "" or its disk is full,
// the list stays in memory.
func (l List) EncodeIn(dir string, entries iter.Seq[*Entry]) Encoded {
	if dir == "" {
		return l.Encode(entries)
	}
	f, err := os.CreateTemp(dir, "list-")
	if err != nil {
		return l.Encode(entries)
	}
	if errors.Join(l.encode(f, entries), f.Close()) != nil {
		_ = os.Remove(f.Name())
		return l.Encode(entries)
	}
	return Encoded{list: l, file: f.Name()}
}

func (l List) encode(to io.Writer, entries iter.Seq[*Entry]) error {
	// Errors can be ignored until the end: the writers keep their first error, and the level is valid.
	out := bufio.NewWriterSize(to, 64<<10)
	z, _ := gzip.NewWriterLevel(out, gzip.BestSpeed)
	line := fmt.Appendf(nil, "%s %d %s\n", magic, format, l.subject)
	_, _ = z.Write(line)
	for e := range entries {
		line = appendLine(line[:0], e)
		_, _ = z.Write(line)
	}
	return cmp.Or(z.Close(), out.Flush())
}

// Path is the list's place in an index.
func (e Encoded) Path() string { return e.list.file }

// Size is the length in bytes of a list that is in memory.
func (e Encoded) Size() int64 { return int64(len(e.data)) }

// Read is List.Read for a list that is in memory.
func (e Encoded) Read(visit func(Entry) error) error {
	return e.list.decode(bytes.NewReader(e.data), visit)
}

// Save stores the list in an index. It does not flush: the caller flushes the whole filesystem before a new
// index is used.
func (e Encoded) Save(indexDir string) error {
	return e.list.create(indexDir, func(to io.Writer) error {
		if e.file == "" {
			_, err := to.Write(e.data)
			return err
		}
		from, err := os.Open(e.file)
		if err != nil {
			return err
		}
		defer from.Close()
		_, err = io.Copy(to, from)
		return errors.Join(err, os.Remove(e.file))
	})
}

// Write is Encode and Save.
func (l List) Write(indexDir string, entries iter.Seq[*Entry]) error {
	return l.create(indexDir, func(to io.Writer) error { return l.encode(to, entries) })
}

func (l List) create(indexDir string, write func(io.Writer) error) error {
	path := filepath.Join(indexDir, l.file)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// Only root may read the list, since a hash can give away a secret file's content.
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(f), f.Close())
}
