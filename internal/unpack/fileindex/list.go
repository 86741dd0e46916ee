package fileindex

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/unpack/inflate"
)

// A list is gzip, whose checksum shows damage, around a heading and a line for
// each entry. The heading is "osupgrade-index FORMAT SUBJECT". A later release
// may add words to it, and lines that start with "#".
const (
	magic  = "osupgrade-index"
	format = 1
	// A line holds at most a megabyte of tar header, and quoting quadruples it.
	maxLine = 8 << 20
)

// List names one of the lists in an index.
type List struct{ file, subject string }

// Files is the list of a tree's paths.
var Files = List{"files.gz", "files"}

// Named is a list of another subject, in a directory of the caller's.
func Named(subject string) List { return List{subject + ".gz", subject} }

// Layer is the listing of the layer with a diff id, which must be valid.
func Layer(diffID digest.Digest) List {
	return List{filepath.Join("layers", diffID.Algorithm().String()+"-"+diffID.Encoded()+".gz"), diffID.String()}
}

// IsIn reports whether an index has the list, even a damaged one.
func (l List) IsIn(indexDir string) bool {
	_, err := os.Lstat(filepath.Join(indexDir, l.file))
	return err == nil
}

// IsSoundIn reports whether an index has the list, with its checksum and its heading right.
func (l List) IsSoundIn(indexDir string) bool {
	f, err := os.Open(filepath.Join(indexDir, l.file))
	if err != nil {
		return false
	}
	defer f.Close()
	text := bufio.NewReader(inflate.NewReader(f))
	heading, _ := text.ReadSlice('\n')
	if l.checkHeading(string(heading)) != nil {
		return false
	}
	_, err = io.Copy(io.Discard, text)
	return err == nil
}

// Replace stores the entries in place of the list, atomically and durably.
func (l List) Replace(indexDir string, entries []*Entry) error {
	return record.WriteFile(filepath.Join(indexDir, l.file), l.Encode(slices.Values(entries)).data, 0o600)
}

// Remove deletes the list durably, if it is there.
func (l List) Remove(indexDir string) error {
	if err := os.Remove(filepath.Join(indexDir, l.file)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return record.SyncFS(indexDir)
}

// Read passes each entry of the list to visit. Damage may show only at the end, so the caller must discard the
// entries if there is an error.
func (l List) Read(indexDir string, visit func(Entry) error) error {
	f, err := os.Open(filepath.Join(indexDir, l.file))
	if err != nil {
		return err
	}
	defer f.Close()
	return l.decode(f, visit)
}

// Load is Read, and also returns the stored form, for another index to keep.
func (l List) Load(indexDir string, visit func(Entry) error) (Encoded, error) {
	data, err := os.ReadFile(filepath.Join(indexDir, l.file))
	if err != nil {
		return Encoded{}, err
	}
	return Encoded{list: l, data: data}, l.decode(bytes.NewReader(data), visit)
}

func (l List) decode(r io.Reader, visit func(Entry) error) error {
	lines := bufio.NewScanner(inflate.NewReader(r))
	lines.Buffer(make([]byte, 64<<10), maxLine)
	if !lines.Scan() && lines.Err() != nil {
		return l.damaged(lines.Err())
	}
	if err := l.checkHeading(lines.Text()); err != nil {
		return err
	}
	for lines.Scan() {
		line := lines.Text()
		if strings.HasPrefix(line, "#") {
			continue
		}
		e, err := parseLine(line)
		if err != nil {
			return l.damaged(err)
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return l.damaged(err)
	}
	return nil
}

func (l List) checkHeading(line string) error {
	words := strings.Fields(line)
	if len(words) < 2 || words[0] != magic {
		return l.damaged(errors.New("it has no heading"))
	}
	number, _ := strconv.Atoi(words[1])
	if number > format {
		return fmt.Errorf("the index's %s has format %d, and was %w: use that release", l.file, number, record.ErrNewer)
	}
	if number < 1 || len(words) < 3 || words[2] != l.subject {
		return l.damaged(errors.New("its heading belongs to another list"))
	}
	return nil
}

func (l List) damaged(err error) error {
	return fmt.Errorf("the index's %s is damaged: %w", l.file, err)
}
