package diff

import (
	"cmp"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/knqyf263/go-rpmdb/pkg/bdb"
	dbi "github.com/knqyf263/go-rpmdb/pkg/db"
	"github.com/knqyf263/go-rpmdb/pkg/ndb"
	"github.com/knqyf263/go-rpmdb/pkg/sqlite3"
)

// checkRPMFile refuses a database that is not safe to pass to go-rpmdb. That library trusts the file's offsets
// and counts, so damage can make it loop for ever, exhaust the memory, or panic in one of its own goroutines.
// It also mistakes a truncated list for a complete one.
func checkRPMFile(f *os.File) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	head := make([]byte, 512)
	if _, err := f.ReadAt(head, 0); err != nil {
		return fmt.Errorf("its header is cut short: %w", err)
	}
	switch {
	case strings.HasPrefix(string(head), "SQLite format 3\x00"):
		return checkHeaders(checkSQLite(f.Name()), sqlite3.Open, f.Name())
	case strings.HasPrefix(string(head), "RpmP"):
		return checkHeaders(checkNDB(f, head, info.Size()), ndb.Open, f.Name())
	}
	return checkHeaders(checkBerkeley(f, head), bdb.Open, f.Name())
}

// checkHeaders checks each package's header. If fileFault is set, it returns that instead.
func checkHeaders[DB dbi.RpmDBInterface](fileFault error, open func(string) (DB, error), path string) error {
	if fileFault != nil {
		return fileFault
	}
	db, err := open(path)
	if err != nil {
		return err
	}
	defer db.Close()
	// Read to the end even after an error, or the library's goroutine would leak.
	for entry := range db.Read() {
		err = cmp.Or(err, entry.Err, checkHeader(entry.Value))
	}
	return err
}

// checkHeader checks that a header's counts fit its length, since the library allocates and loops by them. A
// header starts with the number of tags and the length of their data. Then come 16 bytes for each tag, the
// last 4 of which are its count of values.
func checkHeader(header []byte) error {
	number := func(at int64) int64 { return int64(binary.BigEndian.Uint32(header[at:])) }
	if len(header) < 8 || 8+16*number(0)+number(4) > int64(len(header)) {
		return errors.New("a package's header is cut short")
	}
	var values int64
	for tag := range number(0) {
		values += number(8 + 16*tag + 12)
	}
	if values > number(4) {
		return errors.New("a package's header has more values than bytes")
	}
	return nil
}

func checkSQLite(path string) error {
	db, err := sql.Open("sqlite", "file:"+path+"?mode=ro&immutable=1")
	if err != nil {
		return err
	}
	defer db.Close()
	// A view or a computed column could run for ever.
	var stored int
	err = db.QueryRow(`SELECT count(*) FROM pragma_table_list AS t, pragma_table_xinfo(t.name) AS c
		WHERE t.name = 'Packages' AND t.type = 'table' AND c.name = 'blob' AND c.hidden = 0`).Scan(&stored)
	if err != nil {
		return err
	} else if stored != 1 {
		return errors.New("it has no table of packages")
	}
	var verdict string
	if err := db.QueryRow("PRAGMA quick_check(Packages)").Scan(&verdict); err != nil || verdict == "ok" {
		return err
	}
	return errors.New(verdict)
}

// checkNDB checks that each slot points at a valid blob. A slot and a blob's header are 16 bytes each. Blobs
// do not overlap, so together they must fit in the file.
func checkNDB(f io.ReaderAt, head []byte, size int64) error {
	const unit, pageSize = 16, 4096
	number := binary.LittleEndian.Uint32
	slot, blob, total := make([]byte, unit), make([]byte, unit), int64(0)
	for at := int64(2 * unit); at < int64(number(head[12:]))*pageSize; at += unit {
		if _, err := f.ReadAt(slot, at); err != nil {
			return err
		}
		if string(slot[:4]) != "Slot" {
			return fmt.Errorf("there is no slot at byte %d", at)
		}
		if number(slot[4:]) == 0 {
			continue
		}
		start := int64(number(slot[8:])) * unit
		if _, err := f.ReadAt(blob, start); err != nil {
			return err
		}
		length := int64(number(blob[12:]))
		if total += length; string(blob[:4]) != "BlbS" || number(blob[4:]) != number(slot[4:]) || start+unit+length > size || total > size {
			return fmt.Errorf("the slot at byte %d leads to no package", at)
		}
	}
	return nil
}

// checkBerkeley follows each value of each hash page through its overflow pages. An index
// that is out of range panics here, where that can be recovered from.
func checkBerkeley(f io.ReaderAt, head []byte) error {
	meta, err := bdb.ParseHashMetadataPage(head)
	if err != nil {
		return err
	}
	if meta.PageSize < 512 || meta.PageSize > 64<<10 {
		return fmt.Errorf("its pages have %d bytes", meta.PageSize)
	}
	file := berkeleyFile{f, meta, map[uint32]bool{}}
	for n := range int64(meta.LastPageNo) + 1 {
		data, page, err := file.page(uint32(n))
		if err != nil {
			return err
		}
		if page.PageType != bdb.HashPageType && page.PageType != bdb.HashUnsortedPageType {
			continue
		}
		values, err := bdb.HashPageValueIndexes(data, page.NumEntries, meta.Swapped)
		for _, at := range values {
			if err == nil && data[at] == bdb.HashOffIndexPageType {
				err = file.checkValue(data[at : at+bdb.HashOffPageSize])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type berkeleyFile struct {
	io.ReaderAt
	meta *bdb.HashMetadataPage
	// seen has the overflow pages that belong to a value.
	seen map[uint32]bool
}

func (f berkeleyFile) page(n uint32) ([]byte, *bdb.HashPage, error) {
	data := make([]byte, f.meta.PageSize)
	if _, err := f.ReadAt(data, int64(n)*int64(len(data))); err != nil {
		return nil, nil, fmt.Errorf("page %d: %w", n, err)
	}
	page, err := bdb.ParseHashPage(data, f.meta.Swapped)
	return data, page, err
}

func (f berkeleyFile) checkValue(pointer []byte) error {
	value, err := bdb.ParseHashOffPageEntry(pointer, f.meta.Swapped)
	if err != nil {
		return err
	}
	for n := value.PageNo; n != 0; {
		data, page, err := f.page(n)
		if err != nil {
			return err
		}
		// On the last page, FreeAreaOffset is the length that is used.
		tooLong := page.NextPageNo == 0 && bdb.PageHeaderSize+int(page.FreeAreaOffset) > min(len(data), 1<<16-1)
		if page.PageType != bdb.OverflowPageType || f.seen[n] || tooLong {
			return fmt.Errorf("page %d is out of place", n)
		}
		f.seen[n], n = true, page.NextPageNo
	}
	return nil
}
