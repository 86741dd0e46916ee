package unpack

import (
	"cmp"
	"context"
	_ "crypto/sha256" // Digests name their algorithm.
	_ "crypto/sha512"
	"errors"
	"io"

	"github.com/opencontainers/go-digest"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// fetch streams a layer, verifies it, and returns its entries. It stores the contents of
// the files for which wanted is true.
func (j *job) fetch(ctx context.Context, index int, all *imageUsage, wanted func(*inode) bool) ([]*inode, error) {
	layer := j.layers[index]
	lock := j.blobLocks[layer.Digest]
	lock.Lock()
	defer lock.Unlock()

	r := &tarReader{job: j, layer: index, usage: usageShare{all: all}, wanted: wanted}
	if most := j.mostForRanges(layer); most > 0 {
		err := j.fetchChanged(ctx, r, most)
		if !errors.Is(err, errUseWhole) {
			return r.entries.list, err
		}
		logrus.Debugf("Layer %s: %v", layer.Digest, err)
		if err := r.undo(); err != nil {
			return nil, err
		}
	}
	if layer.Patch != nil {
		err := j.fetchPatched(ctx, r)
		return r.entries.list, err
	}
	err := j.fetchWhole(ctx, index, r.read)
	for _, n := range r.entries.list {
		n.downloaded = true
	}
	return r.entries.list, err
}

// mostForRanges returns how many bytes fetching a layer by ranges may cost, and still be the cheapest way to
// get it. It returns 0 if ranges are not worth trying.
func (j *job) mostForRanges(layer Layer) int64 {
	switch local := j.options.Local; {
	case !IsChunked(layer.Annotations):
		return 0
	case layer.Patch == nil:
		// Ranges must save a quarter, since a whole download can be resumed after a reboot, and
		// its digest checked.
		return layer.Size / 4 * 3
	case Holds(local[:min(len(local), 1)], layer.Patch.Base):
		// The patch starts from the likeliest local tree, so it already saves all that ranges would.
		return 0
	}
	return layer.Patch.Size
}

// readFunc reads a tar to the end of its stream, including any padding after the end marker.
type readFunc func(ctx context.Context, tar io.Reader) error

// WriteTar writes a layer's tar to w. What it has written is verified only if it returns nil.
func WriteTar(ctx context.Context, w io.Writer, layer Layer, o Options) error {
	j, err := newJob([]Layer{layer}, o)
	if err != nil {
		return err
	}
	defer j.local.close()
	return j.fetchWhole(ctx, 0, func(_ context.Context, tar io.Reader) error {
		n, err := io.Copy(w, content{io.LimitReader(tar, imageLimits.unpacked+1)})
		return cmp.Or(err, (&usageShare{all: &j.totalUsage}).add(totals{unpacked: n}))
	})
}

func (j *job) fetchWhole(ctx context.Context, index int, read readFunc) error {
	layer := j.layers[index]
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := layer.Blob.Open(ctx, 0)
	if err != nil {
		return err
	}
	defer body.Close()
	hash := layer.Digest.Algorithm().Digester()
	sized := &sizedReader{r: body, size: layer.Size, progress: func(done int64) { j.report(index, done) }}
	blob := newHashingReader(ctx, sized, hash.Hash(), j.budget.depth/2)
	defer blob.stop()
	defer cancel()

	diffID, err := j.readBlob(ctx, layer, read, blob, cancel)
	if err != nil && !mayBeDamage(err) {
		return err
	}
	// Hash the rest of the blob, which may go on after the tar. A wrong digest is reported
	// first: the layer is only malformed if it arrived intact.
	if _, err := io.Copy(io.Discard, blob); err != nil {
		return err
	}
	if got := hash.Digest(); got != layer.Digest {
		return corrupt("its digest is %s", got)
	}
	if err != nil || diffID == "" {
		return err
	}
	return checkDiffID(layer, diffID)
}

// readBlob returns the diff id, or "" if that is the digest. It calls abort when the rest
// of the blob is not needed.
func (j *job) readBlob(ctx context.Context, layer Layer, read readFunc, blob *hashingReader, abort func()) (digest.Digest, error) {
	head, _ := blob.peek()
	c, err := detectCompression(head)
	if err != nil {
		return "", err
	}
	if c == plain && layer.DiffID == layer.Digest {
		return "", read(ctx, blob)
	}
	tar, release, err := j.decompress(ctx, blob, c, head)
	if err != nil {
		return "", err
	}
	defer release()
	return j.readHashed(ctx, layer, read, tar, abort)
}

// readHashed reads a tar to the end of its stream, and returns its digest.
func (j *job) readHashed(ctx context.Context, layer Layer, read readFunc, tar io.Reader, abort func()) (digest.Digest, error) {
	hash := layer.DiffID.Algorithm().Digester()
	hashed := newHashingReader(ctx, tar, hash.Hash(), j.budget.depth)
	defer hashed.stop()
	if err := read(ctx, hashed); err != nil {
		if !mayBeDamage(err) {
			abort()
		}
		return "", err
	}
	return hash.Digest(), nil
}

// mayBeDamage reports whether a byte corrupted in transit could cause err. The other
// limits are checked against tar headers, which have checksums.
func mayBeDamage(err error) bool { return isMalformed(err) || errors.Is(err, errLargeWindow) }

func checkDiffID(layer Layer, got digest.Digest) error {
	if got != layer.DiffID {
		return fault.Refused.Errorf(reason.BadDigest, "its diff id is %s, and the config says %s: build the image again", got, layer.DiffID)
	}
	return nil
}

// ErrWrongBytes means that the bytes from a source do not match their digest.
var ErrWrongBytes = errors.New("the content is not what the image names")

func corrupt(format string, args ...any) error {
	return fault.Refused.Errorf(reason.BadDigest, "%w: "+format+"; push or copy the image again", append([]any{ErrWrongBytes}, args...)...)
}

// sizedReader fails if a blob's size differs from the size in the manifest.
type sizedReader struct {
	r          io.Reader
	size, done int64
	progress   func(done int64)
}

func (s *sizedReader) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	s.done += int64(n)
	switch {
	case s.done > s.size:
		return 0, corrupt("its size is over the manifest's %d bytes", s.size)
	case err == io.EOF && s.done < s.size: // A wrapped EOF is a failure of the source.
		return n, corrupt("its size is %d bytes, and the manifest says %d", s.done, s.size)
	case n > 0:
		s.progress(s.done)
	}
	return n, err
}
