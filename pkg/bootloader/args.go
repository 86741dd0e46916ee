package bootloader

import (
	"fmt"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

const (
	// The kernel cuts its command line at 2,048 bytes, on amd64 and arm64.
	maxArgs = 1900
	// grub.cfg has a variable for each.
	maxQuoted = 8
)

// CheckArgs refuses kernel arguments that would not reach the kernel as written.
// A value with spaces is in double quotes, as the kernel wants it.
func CheckArgs(args []string) error {
	_, _, err := splitArgs(args)
	return err
}

// splitArgs separates the arguments that GRUB may split and expand from those that it must pass as one word. The
// latter come last. Later arguments of the same name move with them, because the last one takes effect.
func splitArgs(args []string) (plain, whole []string, err error) {
	for _, arg := range args {
		word, ok := cmdline.Unquote(arg)
		// GRUB would put a backslash before these.
		odd := strings.ContainsFunc(word, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"'\`, r) })
		if !ok || odd || strings.TrimSpace(word) == "" {
			return nil, nil, fmt.Errorf(`GRUB cannot pass the kernel argument %q: give each argument on its own, in ASCII with no apostrophe or backslash, and spaces as in name="a value"`, arg)
		}
		isPattern := strings.Contains("/(*", word[:1]) && strings.ContainsAny(word, "*?")
		if strings.Contains(word, " ") || isPattern || slices.ContainsFunc(whole, func(w string) bool { return cmdline.Name(w) == cmdline.Name(word) }) {
			whole = append(whole, word)
		} else {
			plain = append(plain, word)
		}
	}
	if len(whole) > maxQuoted {
		return nil, nil, fmt.Errorf("%d kernel arguments have spaces, and GRUB's script takes %d: drop some", len(whole), maxQuoted)
	}
	if size := len(strings.Join(args, " ")); size > maxArgs {
		return nil, nil, fmt.Errorf("the kernel arguments have %d bytes and the kernel takes %d: drop some", size, maxArgs)
	}
	return plain, whole, nil
}

// CheckArgs fails if the script on this disk is too old for the arguments.
func (g GRUB) CheckArgs(args []string) error {
	_, whole, err := splitArgs(args)
	if len(whole) > 0 && g.scriptRevision() < 2 {
		return fault.Failed.Errorf(reason.OldBootScript, "this disk's grub.cfg is too old to pass the kernel argument %q: run osupgrade repair, which brings it up to date", whole[0])
	}
	return err
}
