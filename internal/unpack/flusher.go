package unpack

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

const pageSize = 4096

// flusher limits the number of dirty pages. After every so many bytes it flushes the filesystem in the
// background, and it blocks the writers if the previous flush is still running. Otherwise the kernel would let
// gigabytes pile up, and every fsync on the disk would wait behind them.
type flusher struct {
	dir   beneath.Dir
	every int64

	mu       sync.Mutex
	dirty    int64
	flushing sync.WaitGroup
	failure  error
}

func (p *flusher) wrote(n int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dirty += (n + pageSize - 1) &^ (pageSize - 1); p.dirty < p.every {
		return nil
	}
	return p.flush()
}

// flush starts the next flush. A caller other than wrote must make sure that no writer is running.
func (p *flusher) flush() error {
	if err := p.wait(); err != nil {
		return err
	}
	p.dirty = 0
	p.flushing.Go(func() {
		if err := unix.Syncfs(int(p.dir)); err != nil {
			p.failure = fmt.Errorf("flush the filesystem: %w", err)
		}
	})
	return nil
}

// wait must be called at the end too: the kernel may report a failed write only once.
func (p *flusher) wait() error {
	p.flushing.Wait()
	return p.failure
}
