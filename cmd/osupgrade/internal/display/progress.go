package display

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/image"
)

const linePace = 5 * time.Second

// Progress shows downloads: as a bar on a terminal, and as plain lines elsewhere. The log is written through it,
// so that log lines do not break up the bar.
type Progress struct {
	mu       sync.Mutex
	out      io.Writer
	terminal bool

	running bool
	printed time.Time
	bars    *mpb.Progress
	bar     *mpb.Bar
}

// NewProgress writes to out.
func NewProgress(out *os.File) *Progress {
	return &Progress{out: out, terminal: term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb"}
}

// Update takes the state of a pull.
func (p *Progress) Update(now image.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	finished := now.Done >= now.Total
	if !p.running && finished && time.Since(p.printed) < time.Second {
		return
	}
	if !p.running {
		p.start(now)
	}
	if p.terminal {
		p.bar.SetCurrent(now.Done)
	} else if finished || time.Since(p.printed) >= linePace {
		fmt.Fprintf(p.out, "read %s of %s\n", text.Bytes(now.Done), text.Bytes(now.Total))
		p.printed = time.Now()
	}
	if finished {
		p.stop()
	}
}

func (p *Progress) start(now image.Progress) {
	p.running, p.printed = true, time.Now()
	if !p.terminal {
		return
	}
	p.bars = mpb.New(mpb.WithOutput(p.out), mpb.WithWidth(32), mpb.WithAutoRefresh())
	p.bar = p.bars.AddBar(now.Total,
		mpb.PrependDecorators(decor.Name("layers")),
		mpb.AppendDecorators(decor.CountersKibiByte("% .1f / % .1f  "), decor.AverageSpeed(decor.SizeB1024(0), "% .1f")))
}

func (p *Progress) stop() {
	if p.bars != nil {
		p.bar.Abort(false) // nothing, if it is complete
		p.bars.Wait()
	}
	p.running, p.printed, p.bars = false, time.Now(), nil
}

// Stop ends the bar of a pull that did not finish.
func (p *Progress) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop()
}

func (p *Progress) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bars != nil {
		return p.bars.Write(line)
	}
	return p.out.Write(line)
}
