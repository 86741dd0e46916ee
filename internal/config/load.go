package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"go.yaml.in/yaml/v3"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

const maxFileSize = 1 << 20

// Source says where the configuration is.
type Source struct {
	// File, if set, is read alone, and must exist. Otherwise config.yaml and
	// config.d under /etc/osupgrade are read, and either may be absent.
	File string
	// Etc, if set, is used in place of /etc, both for the default files and for the files that the
	// configuration names.
	Etc string
	// Handover, if set, is where a cluster may have left its settings.
	Handover string
}

type place struct {
	// shown, if set, is the file's name in messages.
	file, shown string
	line        int
	// value is what the key was set to there.
	value *yaml.Node
}

func (p place) String() string {
	name := text.Line(cmp.Or(p.shown, p.file))
	if p.line == 0 {
		return name
	}
	return fmt.Sprintf("%s:%d", name, p.line)
}

// Load reads the configuration. A later file replaces a key of an earlier one,
// and a list as a whole.
func Load(o Source) (Config, error) {
	c, err := load(o)
	if err != nil {
		return Config{}, fault.Usage.Wrap(reason.BadConfig, err)
	}
	return c, nil
}

func load(o Source) (Config, error) {
	c := Default()
	c.origins = map[string][]place{}
	files, err := o.files()
	if err != nil {
		return c, err
	}
	c.unread = o.unread(files)
	for _, file := range files {
		data, err := readFile(file)
		if err != nil {
			return c, fmt.Errorf("reading the configuration: %w", err)
		}
		if err := c.apply(file, data, o); err != nil {
			return c, err
		}
	}
	if err := c.findInsecureRegistry(o); err != nil {
		return c, err
	}
	if err := c.join(o.Handover); err != nil {
		return c, err
	}
	return c, c.checkAndLocate()
}

// checkAndLocate is check, with the key's file and line added to the error.
func (c *Config) checkAndLocate() error {
	name, err := c.check()
	if err == nil {
		return nil
	}
	places := c.origins[name]
	return fmt.Errorf("%s: %s: %w", places[len(places)-1], name, err)
}

func (o Source) dir() string { return filepath.Join(cmp.Or(o.Etc, "/etc"), "osupgrade") }

// shown returns the path that a file has on its node. Messages use that, and not the temporary mount point of
// an offline disk.
func (o Source) shown(file string) string {
	if rest, ok := strings.CutPrefix(file, o.dir()+"/"); ok {
		return "/etc/osupgrade/" + rest
	}
	return file
}

func (o Source) files() ([]string, error) {
	if o.File != "" {
		return []string{o.File}, nil
	}
	dir := o.dir()
	var files []string
	if main := filepath.Join(dir, "config.yaml"); !absent(main) {
		files = append(files, main)
	}
	dropIns := filepath.Join(dir, "config.d")
	entries, err := os.ReadDir(dropIns)
	if err != nil && !absent(dropIns) {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(name); (ext == ".yaml" || ext == ".yml") && !strings.HasPrefix(name, ".") {
			files = append(files, filepath.Join(dropIns, name))
		}
	}
	return files, nil
}

// absent reports whether name does not exist. A dangling link, or a name below one, does not count as absent:
// the link's target may have held the trust settings.
func absent(name string) bool {
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	dir := filepath.Dir(name)
	_, err := os.Stat(dir)
	return err == nil || absent(dir)
}

func readFile(name string) ([]byte, error) {
	// Opening a named pipe that nobody writes to must not hang a boot.
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than 1 MiB: is it the right file?", name)
	}
	return data, err
}

func (c *Config) apply(file string, data []byte, o Source) error {
	d := newDecoder(c.keys(func(name string) (string, error) { return o.locate(file, name), nil }))
	root, err := parseYAML(data)
	if err == nil && root != nil {
		err = d.section("", root)
	}
	if e, ok := errors.AsType[*lineError](err); ok {
		return fmt.Errorf("%s: %w", place{shown: o.shown(file), line: e.line}, e)
	}
	for _, k := range d.keys {
		if line, set := d.lines[k.name]; set && err == nil {
			c.origins[k.name] = append(c.origins[k.name], place{file, o.shown(file), line, k.get()})
		}
	}
	return err
}

// locate returns the path of a file that the configuration names. A relative name is relative to the
// configuration file, so it means the same in a shell and in the service.
func (o Source) locate(from, name string) string {
	if !filepath.IsAbs(name) {
		name = filepath.Join(filepath.Dir(from), name)
		if abs, err := filepath.Abs(name); err == nil {
			return abs
		}
		return name
	}
	if rest, ok := strings.CutPrefix(filepath.Clean(name), "/etc/"); ok && o.Etc != "" {
		return filepath.Join(o.Etc, rest)
	}
	return name
}
