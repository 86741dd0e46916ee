package container

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/pid1"
)

// systemd stands in for the real one. It runs the units that init has enabled for the boot itself,
// and so neither the agent nor any unit of the image's. Asked, it lists no unit and calls each active.
type systemd struct {
	// basicTarget is closed when ordinary services would start.
	basicTarget chan struct{}
	running     sync.WaitGroup
}

func startSystemd(hangs bool) (*systemd, error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, rebootSignal)
	go func() {
		<-signals
		reboot()
	}()
	if name, _ := os.ReadFile("/etc/hostname"); len(bytes.TrimSpace(name)) > 0 {
		if err := unix.Sethostname(bytes.TrimSpace(name)); err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen("unix", pid1.Socket)
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveDBus(conn)
		}
	}()
	sd := &systemd{basicTarget: make(chan struct{})}
	if !hangs {
		sd.running.Go(sd.startUnits)
	}
	return sd, nil
}

func (sd *systemd) startUnits() {
	var later []unit
	for _, pattern := range []string{"sysinit.target.wants/*", "basic.target.wants/*", "multi-user.target.wants/*-hooks.service"} {
		links, _ := filepath.Glob("/run/systemd/system/" + pattern) // the patterns are valid
		for _, link := range links {
			if u := readUnit(link); u.value("Type") == "oneshot" {
				u.run()
			} else {
				later = append(later, u)
			}
		}
	}
	close(sd.basicTarget)
	for _, u := range later {
		sd.running.Go(u.run)
	}
}

// unit has the values of each key of a unit file.
type unit map[string][]string

func readUnit(path string) unit {
	text, err := os.ReadFile(path)
	if err != nil {
		exit(err)
	}
	u := unit{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		u[key] = append(u[key], value)
	}
	return u
}

func (u unit) value(key string) string { return strings.Join(u[key], " ") }

func (u unit) run() {
	for _, path := range u["ConditionPathExists"] {
		if _, err := os.Stat(path); err != nil {
			return
		}
	}
	for _, line := range u["ExecStart"] {
		// After @ the second word is the name that the program runs under.
		line, renamed := strings.CutPrefix(line, "@")
		words := strings.Fields(line)
		cmd := exec.Command(words[0], words[1:]...)
		if cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr; renamed {
			cmd.Args = words[1:]
		}
		if err := cmd.Run(); err != nil {
			fmt.Fprintf(os.Stderr, "systemd: %s: %v\n", line, err)
			if u.value("FailureAction") == "reboot-force" {
				reboot()
			}
			return
		}
	}
}

func serveDBus(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	if !authenticate(in, conn) {
		return
	}
	for {
		call, err := dbus.DecodeMessage(in)
		if err != nil {
			return
		}
		if call.Flags&dbus.FlagNoReplyExpected == 0 && replyTo(call).EncodeTo(conn, binary.LittleEndian) != nil {
			return
		}
	}
}

func authenticate(in *bufio.Reader, out net.Conn) bool {
	for {
		line, err := in.ReadString('\n')
		switch line = strings.Trim(line, "\x00\r\n"); {
		case err != nil:
			return false
		case line == "BEGIN":
			return true
		case line == "AUTH":
			fmt.Fprint(out, "REJECTED EXTERNAL\r\n")
		case strings.HasPrefix(line, "AUTH "):
			fmt.Fprint(out, "OK 00000000000000000000000000000001\r\n")
		default:
			fmt.Fprint(out, "ERROR\r\n")
		}
	}
}

// listedUnit is a line of systemd's answer to ListUnits.
type listedUnit struct {
	Name, Description, Load, Active, Sub, Following string
	Path                                            dbus.ObjectPath
	Job                                             uint32
	JobType                                         string
	JobPath                                         dbus.ObjectPath
}

func replyTo(call *dbus.Message) *dbus.Message {
	reply := &dbus.Message{Type: dbus.TypeMethodReply, Headers: map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}}
	switch method, _ := call.Headers[dbus.FieldMember].Value().(string); {
	case method == "StartUnit" && call.Body[0] == "reboot.target":
		reboot()
	case method == "Ping", method == "AddMatch":
		return reply
	case strings.HasPrefix(method, "ListUnits"):
		reply.Body = []any{[]listedUnit{}}
	case method == "GetAll":
		reply.Body = []any{map[string]dbus.Variant{"LoadState": dbus.MakeVariant("loaded"), "ActiveState": dbus.MakeVariant("active")}}
	default:
		reply.Type, reply.Body = dbus.TypeError, []any{"the stand-in for systemd has no method " + method}
		reply.Headers[dbus.FieldErrorName] = dbus.MakeVariant("org.freedesktop.DBus.Error.UnknownMethod")
	}
	reply.Headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(reply.Body...))
	return reply
}
