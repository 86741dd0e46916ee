package judge

import (
	"debug/elf"
	"io/fs"
	"path"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// checkInterpreters detects a layer that has replaced the link /lib64, /lib or /bin with a real directory.
// That hides the dynamic loader or /bin/sh in /usr.
func (r *Report) checkInterpreters(t tree) {
	if loader := dynamicLoader(t.head(r.Init, initHead)); loader != "" && t.file(loader) == "" {
		r.add(reason.NoLoader, "its systemd needs the dynamic loader %s, which is missing: %s", loader, remedyForHidden(t, "lib64", "lib"))
	} else if isRealDir(t, "bin") && t.file("bin/sh") == "" && t.file("usr/bin/sh") != "" {
		r.add(reason.NoLoader, "its scripts need /bin/sh, which is missing: %s", remedyForHidden(t, "bin"))
	}
}

func remedyForHidden(t tree, dirs ...string) string {
	for _, dir := range dirs {
		if isRealDir(t, dir) && isRealDir(t, "usr/"+dir) {
			return "a layer has put a directory in place of the link /" + dir + "; in the Containerfile, copy to where the link leads: COPY " + dir + "/ /usr/" + dir + "/"
		}
	}
	return "install the C library, and do not delete any of its files"
}

func isRealDir(t tree, name string) bool {
	info, err := fs.Lstat(t.FS, name)
	return err == nil && info.IsDir()
}

// dynamicLoader returns the interpreter that the first bytes of a 64-bit ELF program name, or "". debug/elf
// cannot be used, since it needs the section headers at the end of the file.
func dynamicLoader(b []byte) string {
	const headerSize, entrySize = 64, 56
	if len(b) < headerSize || !hasMagic(b, 0, elf.ELFMAG+"\x02\x01") {
		return ""
	}
	within := func(offset, size uint64) bool { return offset <= uint64(len(b)) && size <= uint64(len(b))-offset }
	at := le.Uint64(b[32:])
	for count := le.Uint16(b[56:]); count > 0 && within(at, entrySize); count, at = count-1, at+entrySize {
		offset, size := le.Uint64(b[at+8:]), le.Uint64(b[at+32:])
		if elf.ProgType(le.Uint32(b[at:])) == elf.PT_INTERP && within(offset, size) {
			if name := strings.TrimRight(string(b[offset:offset+size]), "\x00"); path.IsAbs(name) {
				return name
			}
		}
	}
	return ""
}
