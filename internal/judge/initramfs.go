package judge

import (
	"bufio"
	"io"
	"regexp"
	"strconv"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxInitramfsScan bounds the search for the modules in an initramfs.
const maxInitramfsScan = 256 << 20

var modulesInInitramfs = regexp.MustCompile(`^(?:\./)?(?:usr/)?lib/modules/(\d[^/]*)/.`)

// decompress returns the content of a gzip or zstd stream, or nil for another.
func decompress(r *bufio.Reader) io.ReadCloser {
	magic, _ := r.Peek(4)
	switch {
	case has(magic, 0, "\x1f\x8b"):
		if z, err := gzip.NewReader(r); err == nil {
			return z
		}
	case has(magic, 0, "\x28\xb5\x2f\xfd") || has(magic, 1, "\x2a\x4d\x18"):
		z, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(32<<20))
		if err == nil {
			return z.IOReadCloser()
		}
	}
	return nil
}

// initramfsKernel returns want if the initramfs has modules for that kernel,
// another version if it has them only for that, and "" if it does not show.
// An initramfs is a series of cpio archives, of which the last may be compressed.
func initramfsKernel(t tree, file, want string) (version string) {
	f, err := t.Open(file)
	if err != nil {
		return ""
	}
	defer f.Close()
	r := bufio.NewReader(io.LimitReader(f, maxInitramfsScan))
	if version = scanCpio(r, want); version == want {
		return version
	}
	if inner := decompress(r); inner != nil {
		defer inner.Close()
		if found := scanCpio(bufio.NewReader(io.LimitReader(inner, maxInitramfsScan)), want); found != "" {
			return found
		}
	}
	return version
}

// scanCpio reads archives in the "newc" format for as long as there are any.
func scanCpio(r *bufio.Reader, want string) (version string) {
	const headerSize, sizeField, nameField = 110, 54, 94
	for {
		h, err := r.Peek(headerSize)
		if has(h, 0, "\x00") {
			_, _ = r.Discard(1)
			continue
		}
		if err != nil || !has(h, 0, "07070") {
			return version
		}
		size, err1 := strconv.ParseUint(string(h[sizeField:sizeField+8]), 16, 31)
		nameSize, err2 := strconv.ParseUint(string(h[nameField:nameField+8]), 16, 11)
		h, err = r.Peek(headerSize + int(nameSize))
		if err != nil || err1 != nil || err2 != nil || nameSize == 0 {
			return version
		}
		if m := modulesInInitramfs.FindSubmatch(h[headerSize : len(h)-1]); m != nil {
			if version = string(m[1]); version == want {
				return version
			}
		}
		_, _ = r.Discard((len(h)+3)&^3 + int(size))
	}
}
