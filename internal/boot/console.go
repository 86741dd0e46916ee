package boot

import (
	"os"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// logToConsole writes through the kernel's log, which reaches every console at
// once and the journal later.
func logToConsole() {
	logrus.SetFormatter(kernelFormat{})
	logrus.SetOutput(kernelLog{})
}

type kernelFormat struct{}

func (kernelFormat) Format(e *logrus.Entry) ([]byte, error) {
	// Level 3 is the lowest that "quiet" lets through.
	level := "<3>"
	if e.Level > logrus.WarnLevel {
		level = "<5>"
	}
	return []byte(level + "osupgrade: " + text.Clip(text.Line(strings.ReplaceAll(e.Message, "\n", "; ")), 800) + "\n"), nil
}

type kernelLog struct{}

// Write opens the log each time, since the kernel limits the rate per open file.
func (kernelLog) Write(line []byte) (int, error) {
	if os.WriteFile("/dev/kmsg", line, 0) != nil {
		return os.Stderr.Write(line)
	}
	return len(line), nil
}
