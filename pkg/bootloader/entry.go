package bootloader

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

const (
	// The directory of a deployment where grub.cfg looks.
	entryDir  = ".osupgrade"
	entryName = "entry"
	entrySize = 4096
)

// Entry tells GRUB how to boot one deployment.
type Entry struct {
	ID int
	// Version is shown in the menu.
	Version string
	// Args are the kernel's arguments. A trial boot appends TrialArgs.
	Args, TrialArgs []string
}

// PrepareEntry readies a tree for GRUB, given the paths of its kernel and
// initramfs below root, with no links in them. The entry stays blank, and the
// tree invisible to GRUB, until SealEntry.
func PrepareEntry(root, kernel, initramfs string) error {
	dir := filepath.Join(root, entryDir)
	var sums []byte
	// Fixed names keep the image's own file names away from GRUB.
	for _, file := range []struct{ name, source string }{{"vmlinuz", kernel}, {"initrd", initramfs}} {
		path := filepath.Join(dir, file.name)
		if err := linkOrFill(filepath.Join(root, file.source), path); err != nil {
			return err
		}
		sum, err := checksum(path, false)
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%08x  %s\n", sum, file.name)
	}
	if err := os.WriteFile(filepath.Join(dir, "checksums"), sums, 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, entryName), []byte(strings.Repeat("#", entrySize)), 0o644)
}

// SealEntry marks the tree as complete, with the write of one sector.
func SealEntry(root string, entry Entry) error {
	if err := CheckArgs(append(append([]string{}, entry.Args...), entry.TrialArgs...)); err != nil {
		return err
	}
	plain, whole, _ := splitArgs(entry.Args)
	b := block{
		{"format", envFormat},
		{"id", strconv.Itoa(entry.ID)},
		{"version", text.Clip(text.Line(entry.Version), 32)},
		{"args", strings.Join(plain, " ")},
		{"trial_args", strings.Join(entry.TrialArgs, " ")},
	}
	for i, word := range whole {
		b = b.with(quotedName(i), word)
	}
	data, err := b.encode(entrySize, entrySize)
	if err != nil {
		return fmt.Errorf("boot entry: %w", err)
	}
	return overwrite(filepath.Join(root, entryDir, entryName), data)
}

// ReadEntry succeeds for exactly the trees that GRUB considers complete.
func ReadEntry(root string) (Entry, error) {
	data, err := os.ReadFile(filepath.Join(root, entryDir, entryName))
	if err != nil {
		return Entry{}, fmt.Errorf("the boot entry is unreadable: %w", errors.Unwrap(err))
	}
	b, err := parseBlock(data)
	if err != nil {
		return Entry{}, fmt.Errorf("the boot entry is damaged: %w", err)
	}
	id, err := strconv.Atoi(b.get("id"))
	if err != nil || id <= 0 {
		return Entry{}, errors.New("the boot entry is damaged: it has no id")
	}
	entry := Entry{ID: id, Version: b.get("version"), Args: strings.Fields(b.get("args")), TrialArgs: strings.Fields(b.get("trial_args"))}
	for i := 0; b.get(quotedName(i)) != ""; i++ {
		entry.Args = append(entry.Args, `"`+b.get(quotedName(i))+`"`)
	}
	return entry, nil
}

func quotedName(i int) string { return "quoted" + strconv.Itoa(i+1) }

// ErrChecksum means that a tree is complete and fails its checksums. GRUB boots
// such a tree only when no other passes.
var ErrChecksum = errors.New("damaged")

// CheckEntry makes the checks that GRUB makes before it boots the tree.
func CheckEntry(root string) error {
	if _, err := ReadEntry(root); err != nil {
		return err
	}
	dir := filepath.Join(root, entryDir)
	if _, err := os.Stat(filepath.Join(dir, "osupgrade")); err != nil {
		return fmt.Errorf("its copy of osupgrade is unreadable: %w", errors.Unwrap(err))
	}
	names := map[string]string{} // by the line that checksums should have
	for _, name := range []string{"vmlinuz", "initrd"} {
		sum, err := checksum(filepath.Join(dir, name), true)
		if err != nil {
			return fmt.Errorf("its %s is unreadable: %w", name, errors.Unwrap(err))
		}
		names[fmt.Sprintf("%08x  %s", sum, name)] = name
	}
	// Without this file, GRUB goes on unchecked.
	sums, err := os.ReadFile(filepath.Join(dir, "checksums"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for line := range strings.Lines(string(sums)) {
		if line = strings.TrimSuffix(line, "\n"); names[line] != "" {
			continue
		}
		if _, name, _ := strings.Cut(line, "  "); name == "vmlinuz" || name == "initrd" {
			return fmt.Errorf("its %s is %w", name, ErrChecksum)
		}
		return fmt.Errorf("its list of checksums is %w", ErrChecksum)
	}
	return nil
}

// checksum is CRC-32, which GRUB computes fastest. It detects corruption, not tampering. With fromDisk it bypasses
// the page cache, to see what a reboot would read.
func checksum(path string, fromDisk bool) (uint32, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	if fromDisk {
		_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) // only advice
	}
	hash := crc32.NewIEEE()
	_, err = io.Copy(hash, f)
	return hash.Sum32(), err
}
