package main

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

var (
	commandInText = regexp.MustCompile(`\bosupgrade ([a-z-]+)`)
	flagInText    = regexp.MustCompile(`^ --([a-z-]+)`)
	valueInText   = regexp.MustCompile(`^ [^\s,;:]+`)
	plainWord     = regexp.MustCompile(`^[\w@%+=:,./-]+$`)
)

// withDisk adds this run's --disk to each command that a message advises. Typed without
// it, the command would act on the rescue system, or on another node.
func (a *app) withDisk(message string) string {
	if a.disk == "" || a.command == nil {
		return message
	}
	disk := a.disk
	if !plainWord.MatchString(disk) {
		disk = "'" + strings.ReplaceAll(disk, "'", `'\''`) + "'"
	}
	var out strings.Builder
	for {
		m := commandInText.FindStringSubmatchIndex(message)
		if m == nil {
			return out.String() + message
		}
		cmd, _, _ := a.command.Root().Find([]string{message[m[2]:m[3]]})
		length, needsDisk := flagsInText(cmd, message[m[1]:])
		out.WriteString(message[:m[1]+length])
		if message = message[m[1]+length:]; needsDisk {
			out.WriteString(" --disk " + disk)
		}
	}
}

// flagsInText measures the command's flags at the start of text, and says whether --disk belongs after them.
func flagsInText(cmd *cobra.Command, text string) (length int, needsDisk bool) {
	// Messages name these two as the way to make a node, and not as a command to type.
	if cmd == nil || cmd.Flags().Lookup("disk") == nil || cmd.Name() == "install" || cmd.Name() == "adopt" {
		return 0, false
	}
	for m := flagInText.FindStringSubmatch(text); m != nil; m = flagInText.FindStringSubmatch(text[length:]) {
		if m[1] == "disk" || m[1] == "release" {
			return 0, false
		}
		length += len(m[0])
		if flag := cmd.Flag(m[1]); flag != nil && flag.NoOptDefVal == "" {
			length += len(valueInText.FindString(text[length:]))
		}
	}
	return length, true
}
