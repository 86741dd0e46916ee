// Package umask keeps the caller's umask for the files that a command leaves with the caller.
package umask

import (
	"io/fs"
	"syscall"
)

// callers is zero in a program that has kept its umask, where the kernel applies it.
var callers fs.FileMode

// SetAside gives the process the usual umask, since what is made on a node's disk must not
// depend on the caller's shell. Call it once, before any goroutine starts.
func SetAside() { callers = fs.FileMode(syscall.Umask(0o022)) }

// Apply narrows the mode of a file that is about to be created for the caller.
func Apply(mode fs.FileMode) fs.FileMode { return mode &^ callers }
