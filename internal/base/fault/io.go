package fault

import (
	"errors"
	"slices"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// These errors mean that the kernel could read the disk, and found the content missing or malformed.
var contentErrors = []syscall.Errno{
	syscall.ENOENT, syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP, syscall.EINVAL, syscall.EUCLEAN, syscall.EBADMSG, syscall.ESTALE,
}

// IsIO reports whether err is a failure to read or write. Such an error says
// nothing of what is stored, so it must never lead to a default, a format or a
// deletion.
func IsIO(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && !slices.Contains(contentErrors, errno)
}

// IO is the error that stops a command when something cannot be read or written.
func IO(what string, err error) error {
	return Failed.Errorf(reason.IOError,
		"%s cannot be read or written, so nothing is removed or replaced: %w; check dmesg, and if the disk is an image file, the free space on its filesystem", what, err)
}

// OnlyIO returns err if it is an I/O error. It returns nil for any other error,
// such as that of a file that is missing or has the wrong content.
func OnlyIO(err error) error {
	if IsIO(err) {
		return err
	}
	return nil
}
