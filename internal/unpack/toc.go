package unpack

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// A zstd:chunked blob stores each file's content in separate frames. After the archive come a table of
// contents, which says where those frames are, and "tar-split" data, which has every other byte of the
// archive. Neither is trusted: they only help to rebuild a stream that must match the diff id.
const (
	tocPosition      = "io.github.containers.zstd-chunked.manifest-position"
	tarSplitPosition = "io.github.containers.zstd-chunked.tarsplit-position"

	// maxTable bounds each of the two, compressed.
	maxTable = 32 << 20
)

// IsChunked reports whether a layer with these annotations may be fetched by ranges.
func IsChunked(annotations map[string]string) bool { return annotations[tocPosition] != "" }

// toc is what a chunked layer says of itself.
type toc struct {
	// files has the regular files that are not empty, in the archive's order.
	files []chunkedFile
	// tarSplit is still compressed.
	tarSplit []byte
}

type chunkedFile struct {
	size   int64
	sha256 [sha256.Size]byte
	frames Span
	// local is a local file with this content, if there is one.
	local *localFile
}

// tableSpan reads an annotation, which starts OFFSET:LENGTH.
func tableSpan(layer Layer, annotation string) (s Span, ok bool) {
	_, err := fmt.Sscanf(layer.Annotations[annotation], "%d:%d", &s.Offset, &s.Length)
	return s, err == nil && s.Offset >= 0 && s.Length > 0 && s.Length <= maxTable && s.Offset <= layer.Size-s.Length
}

func (s Span) end() int64 { return s.Offset + s.Length }

func (j *job) fetchTOC(ctx context.Context, blob RangeBlob, table, split Span) (*toc, error) {
	body, err := blob.OpenSpans(ctx, []Span{table, split})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data := make([]byte, table.Length+split.Length)
	if _, err := io.ReadFull(body, data); err != nil {
		return nil, malformed(err)
	}
	z := j.decoders.open(bytes.NewReader(data[:table.Length]))
	defer z.release()
	files, err := parseTOC(z, table.Offset)
	if err != nil {
		return nil, malformed(fmt.Errorf("table of contents: %w", err))
	}
	return &toc{files, bytes.Clone(data[table.Length:])}, nil
}

// parseTOC decodes the entries one by one, and keeps only a few fields of each. All frames must
// lie before end.
func parseTOC(r io.Reader, end int64) (files []chunkedFile, err error) {
	counted := &countingReader{r: r, limit: maxHeaders}
	decoder := json.NewDecoder(counted)
	for token := json.Token(nil); token != "entries"; {
		if token, err = decoder.Token(); err != nil {
			return nil, err
		}
	}
	if token, err := decoder.Token(); token != json.Delim('[') {
		return nil, cmp.Or(err, errors.New("it has no list of entries"))
	}
	var previous Span
	for count := int64(0); decoder.More(); count++ {
		var entry struct {
			Type, Digest            string
			Size, Offset, EndOffset int64
		}
		counted.n = 0
		if err := decoder.Decode(&entry); err != nil || count > imageLimits.entries {
			return nil, cmp.Or(err, errors.New("it has too many entries"))
		}
		if entry.Type != "reg" || entry.Size == 0 {
			continue
		}
		f := chunkedFile{size: entry.Size, frames: Span{entry.Offset, entry.EndOffset - entry.Offset}}
		sum, err := hex.DecodeString(strings.TrimPrefix(entry.Digest, "sha256:"))
		if err != nil || entry.Offset < previous.end() || entry.EndOffset <= entry.Offset || entry.EndOffset > end {
			return nil, fmt.Errorf("entry %d is out of place, or has no digest", count)
		}
		copy(f.sha256[:], sum)
		files, previous = append(files, f), f.frames
	}
	return files, nil
}

// spans gives the ranges to download: those of the files with no local copy. It bridges
// gaps, since a range costs more than a few bytes do.
func (t *toc) spans() (spans []Span, total int64) {
	const maxSpans = 512
	for gap := int64(2 << 10); ; gap *= 2 {
		spans, total = spans[:0], 0
		for _, f := range t.files {
			switch last := len(spans) - 1; {
			case f.local != nil:
			case last >= 0 && f.frames.Offset-spans[last].end() <= gap:
				total += f.frames.end() - spans[last].end()
				spans[last].Length = f.frames.end() - spans[last].Offset
			default:
				spans, total = append(spans, f.frames), total+f.frames.Length
			}
		}
		if len(spans) <= maxSpans {
			return spans, total
		}
	}
}
