package network

import "strings"

// ini builds a file for systemd or NetworkManager.
type ini struct{ text strings.Builder }

func (f *ini) section(name string) *ini {
	f.text.WriteString("\n[" + name + "]\n")
	return f
}

// set leaves out an empty value.
func (f *ini) set(key, value string) *ini {
	if value != "" {
		f.text.WriteString(key + "=" + value + "\n")
	}
	return f
}

// add takes lines that read KEY=VALUE.
func (f *ini) add(lines []string) *ini {
	for _, line := range lines {
		f.text.WriteString(line + "\n")
	}
	return f
}

func (f *ini) String() string {
	return "# Written by osupgrade adopt, from what the old system ran. It is yours to change.\n" + f.text.String()
}
