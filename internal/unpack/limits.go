package unpack

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Limits on one entry. Those on names and attributes are Linux's own.
const (
	maxPath       = 4095
	maxName       = 255
	maxDepth      = 256
	maxLinkHops   = 40
	maxXattrValue = 64 << 10
	maxXattrs     = 256 << 10
)

// Limits on one layer.
const (
	// The largest window that the zstd program accepts by default.
	maxWindow = 128 << 20
	// Bytes after the end of the archive.
	maxPadding = 256 << 20
)

// totals are the limits on all layers together.
type totals struct {
	entries int64
	// text is the bytes of paths, link targets and attributes, which stay in memory.
	text     int64
	unpacked int64
}

var imageLimits = totals{entries: 2_000_000, text: 256 << 20, unpacked: 128 << 30}

func pastLimit(format string, args ...any) error {
	return fault.Refused.Errorf(reason.Limit, "past a limit: "+format, args...)
}

// malformed turns err into a refusal of the layer, unless err already has a fault kind.
func malformed(err error) error {
	if kind, _ := fault.Of(err); kind != fault.Failed {
		return err
	}
	return fault.Refused.Errorf(reason.BadLayer, "not a valid layer, so the image must be rebuilt: %w", err)
}

func badEntry(path, format string, args ...any) error {
	return malformed(fmt.Errorf("entry %s %s", quote(path), fmt.Sprintf(format, args...)))
}

func isMalformed(err error) bool {
	return errors.Is(err, fault.Refused) && fault.Has(err, reason.BadLayer)
}

func quote(path string) string { return strconv.Quote(text.Clip(path, 120)) }

func checkPath(path string) error {
	if len(path) > maxPath {
		return pastLimit("the path length of %s is over %d bytes", quote(path), maxPath)
	}
	if strings.Count(path, "/") >= maxDepth {
		return pastLimit("the path depth of %s is over %d", quote(path), maxDepth)
	}
	for name := range strings.SplitSeq(path, "/") {
		if len(name) > maxName {
			return pastLimit("a name length in %s is over %d bytes", quote(path), maxName)
		}
	}
	return nil
}

// imageUsage adds up what all layers use of imageLimits, as they stream in parallel.
type imageUsage struct{ entries, text, unpacked atomic.Int64 }

// usageShare is one reader's part of an imageUsage. A reader that starts over releases its part.
type usageShare struct {
	all  *imageUsage
	used totals
}

func (a *usageShare) add(n totals) error {
	a.used = totals{a.used.entries + n.entries, a.used.text + n.text, a.used.unpacked + n.unpacked}
	entries, bytes, unpacked := a.all.entries.Add(n.entries), a.all.text.Add(n.text), a.all.unpacked.Add(n.unpacked)
	switch {
	case entries > imageLimits.entries:
		return pastLimit("the entry count of the layers is over %d", imageLimits.entries)
	case bytes > imageLimits.text:
		return pastLimit("the layers' paths, link targets and xattrs are over %s", text.Bytes(imageLimits.text))
	case unpacked > imageLimits.unpacked:
		return pastLimit("the unpacked size of the layers is over %s", text.Bytes(imageLimits.unpacked))
	}
	return nil
}

// addEntry counts a file's size from its header, so that an oversized file is refused before it is read.
func (a *usageShare) addEntry(e *fileindex.Entry) error {
	n := totals{entries: 1, text: int64(len(e.Path) + len(e.Link))}
	for _, x := range e.Xattrs {
		const overhead = 32
		n.text += int64(len(x.Name) + len(x.Value) + overhead)
	}
	if e.Type == fileindex.File {
		n.unpacked = min(e.Size, imageLimits.unpacked+1)
	}
	return a.add(n)
}

func (a *usageShare) release() {
	_ = a.add(totals{-a.used.entries, -a.used.text, -a.used.unpacked})
}
