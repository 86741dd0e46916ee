// Package tardiff reads and writes tar-diff, the format in which oci-delta
// describes a layer's tar by the files of an older image.
//
// A patch is eight bytes of magic and then a zstd stream of operations, with no
// end mark. An operation is its code, a number N as a varint, and for some N bytes.
package tardiff

// MediaType is that of a patch in a manifest.
const MediaType = "application/vnd.tar-diff"

// Version 2 adds opDictionary. Only version 1 is written, which every reader takes.
const (
	magic1 = "tardf1\n\x00"
	magic2 = "tardf2\n\x00"
)

const (
	opData       = iota // write the N bytes
	opOpen              // the N bytes are the path of the new source, which is read from its start
	opCopy              // write N bytes of the source
	opAdd               // add the N bytes to as many of the source, and write the sums
	opSeek              // go to position N of the source
	opDictionary        // the N bytes are a zstd frame, whose dictionary is the whole source
)

// UsualMemory is what reading one of our patches takes: its zstd window.
const UsualMemory = 8 << 20

// These limit how much work a patch may cause for little output. They allow far more than any
// real patch needs.
const (
	maxPath       = 4095
	outputPerOpen = 256
	outputPerOp   = 2
	spareOps      = 1 << 16
)

// MaxSize is the largest tar that a patch may give for a layer of the stored size.
// A layer that compresses better is cheap to fetch whole.
func MaxSize(stored int64) int64 { return 16*stored + 64<<20 }
