// Package selinux labels files as a policy's setfiles would, on a host with any policy or none.
package selinux

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// maxFile bounds each of a policy's files. Fedora's largest has 400 kB.
const maxFile = 4 << 20

// ErrNoPolicy means that a system has no file contexts.
var ErrNoPolicy = errors.New("it has no SELinux policy")

// Source is the text of a policy's file contexts.
type Source struct {
	// Contexts are file_contexts, its .homedirs and its .local.
	Contexts []string `json:"contexts"`
	// Aliases are its .subs and .subs_dist.
	Aliases []string `json:"aliases"`
	// Customizable lists the types that users give files themselves.
	Customizable string `json:"customizable"`
}

// Config is a system's /etc/selinux/config.
type Config struct {
	Enforcing, Disabled bool
	dir                 string
	open                Opener
}

// Opener opens an absolute path of a system, and follows links inside that system.
type Opener func(name string) (fs.File, error)

// ReadConfig gives Disabled for a system that has no such file.
func ReadConfig(open Opener) (Config, error) {
	content, err := open.read("/etc/selinux/config")
	c := Config{Disabled: content == "", dir: "/etc/selinux/targeted", open: open}
	for _, fields := range lines(strings.ReplaceAll(content, "=", " ")) {
		if len(fields) < 2 {
			continue
		}
		switch value := strings.Trim(fields[1], `"'`); strings.ToUpper(fields[0]) {
		case "SELINUX":
			c.Enforcing, c.Disabled = strings.EqualFold(value, "enforcing"), strings.EqualFold(value, "disabled")
		case "SELINUXTYPE":
			c.dir = path.Join("/etc/selinux", value)
		}
	}
	return c, err
}

// Source reads the policy that the configuration names.
func (c Config) Source() (s Source, err error) {
	read := func(name string) string {
		content, readErr := c.open.read(c.dir + "/contexts/" + name)
		err = errors.Join(err, readErr)
		return content
	}
	const base = "files/file_contexts"
	if s.Contexts = []string{read(base), read(base + ".homedirs"), read(base + ".local")}; s.Contexts[0] == "" && err == nil {
		return s, fmt.Errorf("%w in %s", ErrNoPolicy, text.Line(c.dir))
	}
	s.Aliases, s.Customizable = []string{read(base + ".subs"), read(base + ".subs_dist")}, read("customizable_types")
	return s, err
}

// ErrIncomplete is for a file that ends before its size, as one of a scanned image may.
var ErrIncomplete = errors.New("it could not be read to its end")

// read gives "" for a file that does not exist.
func (open Opener) read(name string) (string, error) {
	f, err := open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	if info.Size() > maxFile {
		return "", fmt.Errorf("%s has %s, past the limit of %s", text.Line(name), text.Bytes(info.Size()), text.Bytes(maxFile))
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFile))
	if err == nil && int64(len(data)) < info.Size() {
		err = fmt.Errorf("%s: %w", text.Line(name), ErrIncomplete)
	}
	return latin1(strings.TrimPrefix(string(data), "\ufeff")), err
}

// lines gives the fields of each line that is no comment.
func lines(content string) (all [][]string) {
	for line := range strings.Lines(content) {
		fields := strings.FieldsFunc(line, func(r rune) bool { return r <= ' ' })
		if len(fields) > 0 && fields[0][0] != '#' {
			all = append(all, fields)
		}
	}
	return all
}

// latin1 makes a character of each byte, since libselinux matches bytes and Go matches UTF-8.
func latin1(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return s
	}
	decoded, _ := charmap.ISO8859_1.NewDecoder().String(s) // every byte is valid
	return decoded
}
