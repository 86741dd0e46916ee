package diff

import (
	"io/fs"
	"regexp"
	"strings"
)

// readText is for a database that is one text file.
func readText(parse func(string) []pkg) func(source, string) ([]pkg, error) {
	return func(s source, path string) ([]pkg, error) {
		var content strings.Builder
		if err := s.copyTo(&content, path); err != nil {
			return nil, err
		}
		return parse(content.String()), nil
	}
}

// parseParagraphs reads lines of KEY:VALUE, with a blank line after each package. It passes each line to
// field, which reports whether to leave the package out. It stops after maxPackages is exceeded.
func parseParagraphs(content string, field func(p *pkg, key, value string) (absent bool)) (packages []pkg) {
	var p pkg
	var started, absent bool
	end := func() {
		if started && !absent {
			packages = append(packages, p)
		}
		p, started, absent = pkg{}, false, false
	}
	for line := range strings.Lines(content) {
		switch {
		case len(packages) > maxPackages:
			return packages
		case strings.Trim(line, "\r\n") == "":
			end()
		case line[0] != ' ' && line[0] != '\t': // an indented line continues a description
			key, value, _ := strings.Cut(line, ":")
			started, absent = true, field(&p, key, strings.TrimSpace(value)) || absent
		}
	}
	end()
	return packages
}

// parseDpkg reads the status file, which also lists packages that were removed.
func parseDpkg(status string) []pkg {
	return parseParagraphs(status, func(p *pkg, key, value string) bool {
		switch strings.ToLower(key) {
		case "package":
			p.name = value
		case "architecture":
			p.arch = value
		case "version":
			p.version = value
		case "status":
			return strings.HasSuffix(value, " config-files") || strings.HasSuffix(value, " not-installed")
		}
		return false
	})
}

func parseAPK(installed string) []pkg {
	return parseParagraphs(installed, func(p *pkg, key, value string) bool {
		switch key {
		case "P":
			p.name = value
		case "A":
			p.arch = value
		case "V":
			p.version = value
		}
		return false
	})
}

// pacmanEntry is NAME-VERSION-RELEASE. Only the name may have dashes.
var pacmanEntry = regexp.MustCompile(`(?s)^(.+)-([^-]+-[^-]+)$`)

// readPacman goes by the names of the directories, as pacman does.
func readPacman(s source, path string) (packages []pkg, err error) {
	if info, err := fs.Lstat(s.tree, path); err == nil && !info.IsDir() {
		return nil, damaged("it is not a directory")
	}
	entries, err := fs.ReadDir(s.tree, path)
	for _, e := range entries {
		if !e.IsDir() {
			continue
		}
		match := pacmanEntry.FindStringSubmatch(e.Name())
		if match == nil {
			return nil, damaged("%q is not named for a package and its version", e.Name())
		}
		packages = append(packages, pkg{name: match[1], version: match[2]})
	}
	return packages, err
}
