package judge

import (
	"archive/tar"
	"bufio"
	"bytes"
	"io"
	"io/fs"
	"path"
)

// PayloadHead is how many bytes of a file it takes to recognize an ISO or a disk image.
const PayloadHead = 0x8008

// Payload is an ISO or a disk image that a container image carries as a file.
type Payload struct {
	ISO  bool
	Kind string // "an ISO 9660 image", "a raw disk image"...
	Path string // "" if it is a blob by itself
	Size int64
}

// Sniff recognizes a payload from the start of a file, or returns nil.
func Sniff(b []byte) *Payload {
	switch {
	case hasMagic(b, 257, "ustar"):
		return nil
	case hasMagic(b, 0x8001, "CD001"): // first, since a hybrid ISO has a partition table too
		return &Payload{ISO: true, Kind: "an ISO 9660 image"}
	case hasMagic(b, 512, "EFI PART"), hasMagic(b, 4096, "EFI PART"), isMBR(b):
		return &Payload{Kind: "a raw disk image"}
	case hasMagic(b, 0, "QFI\xfb"):
		return &Payload{Kind: "a qcow2 disk image"}
	case hasMagic(b, 0, "KDMV"):
		return &Payload{Kind: "a VMDK disk image"}
	case hasMagic(b, 0, "vhdxfile"), hasMagic(b, 0, "conectix"):
		return &Payload{Kind: "a VHD disk image"}
	}
	return nil
}

// isMBR also requires a partition, since kernels and boot sectors have the same signature.
func isMBR(b []byte) bool {
	if !hasMagic(b, 510, "\x55\xaa") || hasMagic(b, 0x202, "HdrS") {
		return false
	}
	used := false
	for at := 446; at < 510; at += 16 {
		if b[at]&0x7f != 0 {
			return false
		}
		used = used || b[at+4] != 0 && le.Uint32(b[at+8:]) > 0 && le.Uint32(b[at+12:]) > 0
	}
	return used
}

// mayBePayload saves reading every file: a payload's size is a multiple of the sector size, or is large.
func mayBePayload(size int64) bool { return size >= PayloadHead && (size%512 == 0 || size >= 16<<20) }

func largestPayload(t tree) (largest *Payload) {
	_ = fs.WalkDir(t.FS, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() {
			return nil
		}
		if info, err := e.Info(); err == nil && mayBePayload(info.Size()) && (largest == nil || info.Size() > largest.Size) {
			if p := Sniff(t.head(name, PayloadHead)); p != nil {
				p.Path, p.Size, largest = "/"+name, info.Size(), p
			}
		}
		return nil
	})
	return largest
}

// LayerHead is what the first bytes of a layer show.
type LayerHead struct {
	// Payload is the first payload that makes up at least half of the layer's size.
	Payload *Payload
	// End is where the payload ends in the layer's tar.
	End int64
	// AfterKernel is true if a kernel came before it.
	AfterKernel bool
	// Gzip and Plain tell how the layer is stored.
	Gzip, Plain bool
}

// maxHeadScan bounds what the head of a layer is unpacked to.
const maxHeadScan = 32 << 20

// ReadLayerHead looks into the start of a blob of the given size.
func ReadLayerHead(head []byte, size int64) LayerHead {
	h := LayerHead{Gzip: hasMagic(head, 0, "\x1f\x8b"), Plain: true}
	var stream io.Reader = bytes.NewReader(head)
	if inner := decompress(bufio.NewReader(bytes.NewReader(head))); inner != nil {
		defer inner.Close()
		stream, h.Plain = inner, false
	}
	limited := &io.LimitedReader{R: stream, N: maxHeadScan}
	r := bufio.NewReaderSize(limited, PayloadHead)
	start, _ := r.Peek(PayloadHead)
	if h.Payload = Sniff(start); h.Payload != nil {
		h.Payload.Size = size
		return h
	}
	for entries := tar.NewReader(r); ; {
		entry, err := entries.Next()
		if err != nil {
			return h
		}
		h.AfterKernel = h.AfterKernel || IsKernelPath(entry.Name)
		if entry.Size < max(size/2, PayloadHead) {
			continue
		}
		offset := maxHeadScan - limited.N - int64(r.Buffered())
		start, _ := io.ReadAll(io.LimitReader(entries, PayloadHead))
		if h.Payload = Sniff(start); h.Payload != nil {
			h.Payload.Path, h.Payload.Size, h.End = path.Clean("/"+entry.Name), entry.Size, offset+entry.Size
			return h
		}
	}
}
