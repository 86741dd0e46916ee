// Package remedy finds the osupgrade commands that a message tells people to run, and
// makes them act on the disk that the message is about.
package remedy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Command is one command line within a message.
type Command struct {
	// Start and End are its byte offsets in the message.
	Start, End int
	// Words are the command's words as typed, with their quotes. The first is "osupgrade".
	Words []string
	// Runs is the subcommand that it names.
	Runs *cobra.Command
}

// Finder knows the command line. Its zero value finds nothing.
type Finder struct {
	Root *cobra.Command
	// Disk is the value of --disk, or "".
	Disk string
}

var (
	// The phrase "by osupgrade install" describes the past, and is not a command to run.
	program = regexp.MustCompile("(?:^|[\\s`(])(by )?(osupgrade) ")
	// Punctuation at the end of a word belongs to the sentence.
	word = regexp.MustCompile(`^ ((?:'[^']*'|\\'|[\w@%+=:,./-])*(?:'[^']*'|\\'|[\w@%+=/-]))`)
	// An operand is a placeholder, a number, a name such as restore-2, a path, an image or something in quotes, but no plain word.
	operand = regexp.MustCompile(`^[A-Z_]+$|^\d|^[a-z]+-\d+$|[/:']`)
)

// Find lists the commands in a message.
func (f Finder) Find(message string) (found []Command) {
	for _, at := range program.FindAllStringSubmatchIndex(message, -1) {
		c := Command{Start: at[4], End: at[5], Words: []string{"osupgrade"}, Runs: f.Root}
		if f.Root == nil || at[2] >= 0 || len(found) > 0 && c.Start < found[len(found)-1].End {
			continue
		}
		for m := word.FindStringSubmatch(message[c.End:]); m != nil && c.takes(m[1]); m = word.FindStringSubmatch(message[c.End:]) {
			c.Words, c.End = append(c.Words, m[1]), c.End+len(m[0])
		}
		if c.Runs != f.Root {
			found = append(found, c)
		}
	}
	return found
}

// takes reports whether the next word still belongs to the command. If the word names a subcommand, that becomes
// Runs.
func (c *Command) takes(next string) bool {
	if i := slices.IndexFunc(c.Runs.Commands(), func(sub *cobra.Command) bool { return sub.Name() == next }); i >= 0 {
		c.Runs = c.Runs.Commands()[i]
		return true
	}
	if name, isFlag := strings.CutPrefix(c.Words[len(c.Words)-1], "--"); isFlag {
		if flag := c.Runs.Flag(name); flag != nil && flag.NoOptDefVal == "" {
			return true
		}
	}
	return c.Runs.HasParent() && (strings.HasPrefix(next, "--") || operand.MatchString(next))
}

// Complete adds --disk to each command that takes it. Without that, the command would act on
// the machine that it is typed on.
func (f Finder) Complete(message string) string {
	for _, c := range slices.Backward(f.Find(message)) {
		if f.Disk != "" && c.lacksDisk() {
			message = message[:c.End] + " --disk " + text.Shell(f.Disk) + message[c.End:]
		}
	}
	return message
}

func (c Command) lacksDisk() bool {
	has := func(flag string) bool { return slices.Contains(c.Words, flag) }
	// Adopting and releasing a turn work only on the running machine.
	offline := c.Runs.Flag("disk") != nil && (c.Runs.Name() != "adopt" || has("--undo")) && !has("--release")
	// install destroys the disk, so a person must name it.
	return offline && c.Runs.Name() != "install" && !has("--disk") && !has("--help")
}
