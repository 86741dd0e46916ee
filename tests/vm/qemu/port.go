package qemu

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Patience bounds every wait for a guest. It is far above what a step takes, so
// that a loaded host fails no test. OSUPGRADE_PATIENCE=90s shortens it, for work
// on a story that hangs.
var Patience = func() time.Duration {
	patience, _ := time.ParseDuration(os.Getenv("OSUPGRADE_PATIENCE"))
	return cmp.Or(patience, 5*time.Minute)
}()

// Port is a guest's serial port. It keeps all that the guest has sent.
type Port struct {
	tb   testing.TB
	conn io.Writer

	mu      sync.Mutex
	output  []byte
	matched int           // the end of the last match
	changed chan struct{} // closed when there is more output
	closed  bool
}

func newPort(tb testing.TB, conn io.ReadWriteCloser) *Port {
	p := &Port{tb: tb, conn: conn, changed: make(chan struct{})}
	go func() {
		defer conn.Close()
		buf := make([]byte, 32<<10)
		for open := true; open; {
			n, err := conn.Read(buf)
			open = err == nil
			p.mu.Lock()
			p.output, p.closed = append(p.output, buf[:n]...), !open
			close(p.changed)
			p.changed = make(chan struct{})
			p.mu.Unlock()
			// A guest sends byte by byte, and each wake-up costs a search.
			time.Sleep(5 * time.Millisecond)
		}
	}()
	return p
}

// Send types at the port.
func (p *Port) Send(s string) {
	p.tb.Helper()
	_, err := io.WriteString(p.conn, s)
	testenv.Check(p.tb, err)
}

// Expect waits for a regular expression to match after the last match, and
// returns the match and its groups.
func (p *Port) Expect(pattern string) []string {
	p.tb.Helper()
	match, err := p.Wait(pattern, Patience)
	if err != nil {
		p.tb.Fatal(err)
	}
	return match
}

var errOff = errors.New("the machine stopped")

// Wait is Expect for callers that go on after a failure.
func (p *Port) Wait(pattern string, patience time.Duration) ([]string, error) {
	re := regexp.MustCompile(pattern)
	timeout := time.After(patience)
	for {
		p.mu.Lock()
		rest, changed, closed := string(p.output[p.matched:]), p.changed, p.closed
		at := re.FindStringIndex(rest)
		if at != nil {
			p.matched += at[1]
		}
		p.mu.Unlock()
		if at != nil {
			return re.FindStringSubmatch(rest), nil
		} else if closed {
			return nil, fmt.Errorf("%w before it printed %q", errOff, pattern)
		}
		select {
		case <-changed:
		case <-timeout:
			return nil, fmt.Errorf("the guest did not print %q in %v", pattern, patience)
		}
	}
}

// Skip makes Expect ignore all that has come so far.
func (p *Port) Skip() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.matched = len(p.output)
}

var (
	cursorMove = regexp.MustCompile(`\x1b\[[0-9;]*H`)
	escape     = regexp.MustCompile(`\x1b(\[[0-9;?=]*[a-zA-Z]|[cM78])|[\r\x00]`)
)

// Text is all the output, without what controls a terminal.
func (p *Port) Text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(escape.ReplaceAll(cursorMove.ReplaceAll(bytes.Clone(p.output), []byte("\n")), nil))
}

// Tail is the last lines of Text that are not blank.
func (p *Port) Tail(n int) string {
	var lines []string
	for line := range strings.Lines(p.Text()) {
		if strings.Trim(line, " \n|+-") != "" {
			lines = append(lines, text.Line(strings.TrimRight(line, " \n")))
		}
	}
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
