package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"go.yaml.in/yaml/v3"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// installFile is the file that install writes. The node's owner writes all the others.
const installFile = "00-install.yaml"

// Warning names something that the owner has written, and that has no effect.
type Warning struct{ Message, Remedy string }

// Warnings lists the files that are not read, and the keys that are overridden or unused.
func (c Config) Warnings() []Warning {
	var all []Warning
	for _, file := range c.unread {
		all = append(all, Warning{text.Line(file) + " is not read", "if it is configuration, name it config.yaml, or config.d/NAME.yaml"})
	}
	for _, k := range c.keys(anyText) {
		places := c.origins[k.name]
		if len(places) == 0 {
			continue
		}
		winner := places[len(places)-1]
		for _, loser := range places[:len(places)-1] {
			if w, lost := overridden(k.name, loser, winner); lost {
				all = append(all, w)
			}
		}
		if why := c.whyUnused(k.name); why != "" && winner.writtenByOwner() {
			all = append(all, Warning{fmt.Sprintf("%s: %s has no effect, since %s", winner, k.name, why), "remove the key, or change that other setting"})
		}
	}
	return all
}

// LogWarnings logs the Warnings.
func (c Config) LogWarnings() {
	for _, w := range c.Warnings() {
		logrus.Warnf("%s: %s", w.Message, w.Remedy)
	}
}

func (p place) writtenByOwner() bool { return p.line > 0 && filepath.Base(p.file) != installFile }

// overridden warns about a value that a later file overrides. It does not warn about a single value in
// installFile, since overriding is the normal way to change one. It does warn about an item dropped from a
// list, since people often expect a later file to add to the list.
func overridden(key string, loser, winner place) (w Warning, lost bool) {
	if loser.value == nil || winner.value == nil {
		return w, false
	}
	if loser.value.Kind != yaml.SequenceNode {
		return Warning{
			fmt.Sprintf("%s: %s has no effect, since %s is read later and sets another value", loser, key, winner), "remove the key from one of the two files",
		}, loser.writtenByOwner() && loser.value.Value != winner.value.Value
	}
	kept := itemsOf(winner.value)
	dropped := slices.DeleteFunc(itemsOf(loser.value), func(item string) bool { return slices.Contains(kept, item) })
	return Warning{
		fmt.Sprintf("%s: %s loses %s, since %s is read later and replaces the whole list", loser, key, text.Line(strings.Join(dropped, ", ")), winner),
		"put all that you want in the later file, and remove the key from the earlier one",
	}, len(dropped) > 0
}

func itemsOf(list *yaml.Node) (items []string) {
	for _, item := range list.Content {
		written, _ := encode(item) // cannot fail: the values were parsed already
		items = append(items, strings.Join(strings.Fields(string(written)), " "))
	}
	return items
}

// whyUnused says why the other keys leave this key without effect, or returns "".
func (c Config) whyUnused(key string) string {
	follows, coordinator := c.Image != "" || c.Channel.Source() != "", c.Reboot.Coordinator
	switch key {
	case "image":
		if c.Image != "" && c.Channel.Source() != "" {
			return "a channel is followed in its place"
		}
	case "channel.name", "channel.version":
		if c.Channel.Source() == "" && c.Channel.Name+c.Channel.Version != "" {
			return "neither channel.url nor channel.image is set"
		}
	case "interval":
		if c.Interval > 0 && !follows {
			return "neither image nor a channel is set"
		}
	case "minAge":
		if c.MinAge > 0 && c.Interval == 0 {
			return "only the agent waits for it, and interval is not set"
		}
	case "reboot.kubernetes.kubeconfig", "reboot.kubernetes.node":
		if coordinator.UsesKubernetes() {
			return ""
		}
	}
	if meant, ok := coordinatorOf(key); ok && meant != coordinator {
		return "reboot.coordinator is " + string(coordinator)
	}
	return ""
}

// coordinatorOf gives the coordinator that a key such as reboot.fleetlock.url is for.
func coordinatorOf(key string) (Coordinator, bool) {
	parts := strings.Split(key, ".")
	if len(parts) != 3 || parts[0] != "reboot" {
		return "", false
	}
	c, err := coordinator(parts[1])
	return c, err == nil
}

// These match files that look like misnamed configuration, but not backups, keys or notes.
var (
	nearMain   = regexp.MustCompile(`(?i)^(config|conf\.d|(config|osupgrade)\.(ya?ml|conf|cfg|toml)(\.txt|\.d)?)$`)
	nearDropIn = regexp.MustCompile(`(?i)^(\d[^.~]*|[^.].*\.(ya?ml|conf|cfg|toml)(\.txt)?)$`)
)

// unread lists the files that look like configuration, and are not among those that are read.
func (o Source) unread(read []string) (files []string) {
	if o.File != "" {
		return nil
	}
	for _, place := range []struct {
		dir  string
		near *regexp.Regexp
	}{{o.dir(), nearMain}, {filepath.Join(o.dir(), "config.d"), nearDropIn}} {
		entries, _ := os.ReadDir(place.dir) // if this fails, loading the files has reported it already
		for _, entry := range entries {
			if file := filepath.Join(place.dir, entry.Name()); place.near.MatchString(entry.Name()) && !slices.Contains(read, file) {
				files = append(files, o.shown(file))
			}
		}
	}
	return files
}
