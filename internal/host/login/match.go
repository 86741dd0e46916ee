package login

import (
	"net/netip"
	"slices"
	"strings"
)

// client describes a connection to "sshd -T". None is ever made.
type client struct{ host, address, localAddress, localPort string }

// anyClient is one that no Match block is likely to name.
var anyClient = client{"client.invalid", "192.0.2.1", "192.0.2.2", "22"}

// matchLines gives the words of each Match line in a file of sshd's.
func matchLines(text string) (lines [][]string) {
	for line := range strings.Lines(text) {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"'", r) })
		if len(words) > 1 && strings.EqualFold(words[0], "Match") {
			lines = append(lines, words[1:])
		}
	}
	return lines
}

// clientsFor returns one generic client, and one client that matches each Match line. An image that admits
// root only from 10.0.0.0/8 has not locked anybody out.
func clientsFor(matches [][]string, ports []string) (clients []client) {
	portMatters := slices.ContainsFunc(slices.Concat(matches...), func(word string) bool { return strings.EqualFold(word, "LocalPort") })
	if !portMatters {
		ports = []string{anyClient.localPort}
	}
	for _, words := range append([][]string{nil}, matches...) {
		c := anyClient
		for i := 1; i < len(words); i++ {
			switch patterns := words[i]; strings.ToLower(words[i-1]) {
			case "host":
				c.host = example(patterns, c.host, hostLike)
			case "address":
				c.address = example(patterns, c.address, addressLike)
			case "localaddress":
				c.localAddress = example(patterns, c.localAddress, addressLike)
			}
		}
		for _, c.localPort = range ports {
			if !slices.Contains(clients, c) {
				clients = append(clients, c)
			}
		}
	}
	return clients
}

// example gives a value that matches one of a list of patterns.
func example(patterns, otherwise string, like func(pattern string) (string, bool)) string {
	for pattern := range strings.SplitSeq(patterns, ",") {
		if value, ok := like(pattern); ok && !strings.HasPrefix(pattern, "!") {
			return value
		}
	}
	return otherwise
}

func fill(pattern, star string) string {
	return strings.NewReplacer("*", star, "?", "1").Replace(pattern)
}

func hostLike(pattern string) (string, bool) {
	host := fill(pattern, "1")
	return host, host != "" && host != "localhost" && !strings.HasPrefix(host, "127.") && host != "::1"
}

func addressLike(pattern string) (string, bool) {
	pattern, _, _ = strings.Cut(pattern, "/")
	for _, star := range []string{"1", "1.1", "1.1.1", "1.1.1.1", ":1"} {
		if address, err := netip.ParseAddr(fill(pattern, star)); err == nil {
			return address.String(), !address.IsLoopback()
		}
	}
	return "", false
}
