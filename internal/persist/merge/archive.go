package merge

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Saved changes are a gzipped tar, so that a rescue shell can read them. The gzip
// comment holds the format number.
const (
	archiveFormat = "osupgrade etc changes, format 1"
	deletedRecord = "OSUPGRADE.deleted"
	xattrRecord   = "SCHILY.xattr."

	// maxUnpacked bounds the memory that reading an archive takes.
	maxUnpacked  = 64 << 20
	maxSavedFile = maxUnpacked / 4
)

// ErrTooBig means that an archive would be larger than its limit.
var ErrTooBig = errors.New("the changes to /etc do not fit in the space for them")

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

type limitedWriter struct {
	io.Writer
	left int64
}

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.left -= int64(len(p)); w.left < 0 {
		return 0, ErrTooBig
	}
	return w.Writer.Write(p)
}

// encode writes an archive of the changes, with their parent directories as root has them.
func encode(root *entry, changes []namedEntry, limit int64) ([]byte, error) {
	entries := map[string]*entry{}
	for _, c := range changes {
		dir, e := "", root
		for part := range strings.SplitSeq(c.name, "/") {
			dir, e = path.Join(dir, part), e.child(part)
			entries[dir] = e
		}
		entries[c.name] = c.entry
	}
	var buf bytes.Buffer
	zw := gzip.NewWriter(&limitedWriter{&buf, limit})
	zw.Comment = archiveFormat
	tw := tar.NewWriter(&limitedWriter{zw, maxUnpacked})
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if err := encodeEntry(tw, name, entries[name]); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(tw.Close(), zw.Close()); err != nil {
		return nil, err
	}
	return buf.Bytes(), nil
}

func encodeEntry(tw *tar.Writer, name string, e *entry) error {
	// A file that cannot fit is not read into memory.
	if e.size > maxSavedFile {
		return ErrTooBig
	}
	data, err := e.read()
	if err != nil {
		return err
	}
	h := &tar.Header{
		Name: name, Typeflag: tarTypes[e.mode&unix.S_IFMT], Linkname: e.target, Size: int64(len(data)),
		Mode: int64(e.mode &^ unix.S_IFMT), Uid: int(e.uid), Gid: int(e.gid),
		Devmajor: int64(unix.Major(e.device)), Devminor: int64(unix.Minor(e.device)),
		PAXRecords: map[string]string{},
	}
	if e.isDeletion() {
		h.Typeflag, h.PAXRecords[deletedRecord] = tar.TypeReg, "1"
	}
	for _, x := range e.xattrs {
		h.PAXRecords[xattrRecord+x.Name] = x.Value
	}
	if err := tw.WriteHeader(h); err != nil {
		return err
	}
	_, err = tw.Write(data)
	return err
}

func decode(saved []byte) (*entry, error) {
	zr, err := gzip.NewReader(bytes.NewReader(saved))
	if err != nil {
		return nil, err
	}
	if zr.Comment != archiveFormat {
		return nil, fmt.Errorf("their format is %q, and this release reads %q", zr.Comment, archiveFormat)
	}
	// Read to the end before using any of it, since the checksum comes last.
	var plain bytes.Buffer
	if _, err := io.Copy(&limitedWriter{&plain, maxUnpacked}, zr); err != nil {
		return nil, err
	}
	return decodeTar(plain.Bytes())
}

func decodeTar(data []byte) (*entry, error) {
	root := &entry{mode: unix.S_IFDIR, children: map[string]*entry{}}
	entries := map[string]*entry{"": root}
	tr := tar.NewReader(bytes.NewReader(data))
	for left := int64(len(data)); ; {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, err
		}
		dir, base := path.Split(h.Name)
		parent := entries[dir]
		if left -= h.Size; left < 0 || !parent.isDir() || base == "" || base == "." || base == ".." {
			return nil, fmt.Errorf("entry %q is out of place", h.Name)
		}
		e, err := decodeEntry(h, tr)
		if err != nil {
			return nil, err
		}
		parent.children[base], entries[h.Name+"/"] = e, e
	}
}

func decodeEntry(h *tar.Header, content io.Reader) (*entry, error) {
	if h.PAXRecords[deletedRecord] != "" {
		return &entry{}, nil
	}
	e := &entry{
		uid: uint32(h.Uid), gid: uint32(h.Gid), target: h.Linkname,
		device:   unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor)),
		children: map[string]*entry{},
	}
	for kind, flag := range tarTypes {
		if flag == h.Typeflag {
			e.mode = kind | uint32(h.Mode&0o7777)
		}
	}
	if e.isDeletion() {
		return nil, fmt.Errorf("entry %q has the unknown type %q", h.Name, h.Typeflag)
	}
	for _, record := range slices.Sorted(maps.Keys(h.PAXRecords)) {
		if key, ok := strings.CutPrefix(record, xattrRecord); ok {
			e.xattrs = append(e.xattrs, fileindex.Xattr{Name: key, Value: h.PAXRecords[record]})
		}
	}
	var err error
	e.data, err = io.ReadAll(content)
	return e, err
}
