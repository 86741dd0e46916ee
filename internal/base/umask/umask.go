// Package umask applies the caller's umask to the output files of a command, and to nothing else.
package umask

import (
	"io/fs"
	"syscall"
)

// callers is the umask that the process started with. It is zero unless Save has been called.
var callers fs.FileMode

// Save saves the caller's umask and sets the usual one, because the modes of files on a node's disk must not
// depend on the caller's shell. Call it once, before any goroutine starts.
func Save() { callers = fs.FileMode(syscall.Umask(0o022)) }

// Apply narrows the mode of a file that is about to be created for the caller.
func Apply(mode fs.FileMode) fs.FileMode { return mode &^ callers }
