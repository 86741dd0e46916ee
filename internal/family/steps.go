package family

import (
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ImageStages is the directory with the image's own cloud-config files.
const ImageStages = "/system/oem"

// TrimStages takes a cloud-config file of the image, and returns it without the SkippedCommands, and without
// whatever would replace one of the node's own settings before systemd starts. If there is no such thing, it returns nil.
// It calls isOwn for each setting that the file would replace.
func (f Family) TrimStages(text []byte, isOwn func(Setting) bool) ([]byte, error) {
	doc, err := parseTemplate(text)
	if err != nil {
		return nil, err
	}
	t := trimmer{family: f, isOwn: isOwn}
	for _, stages := range valuesOf(doc.top, "stages") {
		for name, steps := range pairsOf(stages) {
			for _, step := range itemsOf(steps) {
				t.trimSkipped(step)
				if f.runsEarly(name) {
					t.trimOwn(step)
				}
			}
		}
	}
	if !t.changed {
		return nil, nil
	}
	return doc.text()
}

// runsEarly reports whether a stage is one of Stages.
func (f Family) runsEarly(stage string) bool {
	return slices.ContainsFunc(f.Stages, func(command []string) bool { return command[len(command)-1] == mainStage(stage) })
}

// trimmer removes parts of steps.
type trimmer struct {
	family  Family
	isOwn   func(Setting) bool
	changed bool
}

func (t *trimmer) trimSkipped(step *yaml.Node) {
	t.removeItems(step, "commands", func(command *yaml.Node) bool {
		return slices.ContainsFunc(t.family.SkippedCommands, func(start string) bool { return strings.HasPrefix(command.Value, start) })
	})
}

var (
	firstBootFiles  = map[string]Setting{"hostname": HostName, "timezone": "/etc/localtime", "locale": "/etc/locale.conf", "keymap": "/etc/vconsole.conf"}
	networkManagers = []string{"NetworkManager", "wicked", "systemd-networkd", "networking"}
)

func (t *trimmer) trimOwn(step *yaml.Node) {
	t.removeKey(step, "hostname", HostName)
	t.removeKey(step, "dns", "/etc/resolv.conf")
	t.removeItems(step, "files", func(file *yaml.Node) bool {
		name := textOf(file, "path")
		return t.hasOwnEffect(name) || t.isOwnFile(name)
	})
	t.removeItems(step, "commands", func(command *yaml.Node) bool {
		return t.hasOwnEffect(command.Value) || t.isOwnFile(replacedBy(command.Value))
	})
	t.removeItems(step, "ensure_entities", func(item *yaml.Node) bool {
		setting, found := settingOfEntity(textOf(item, "entity"))
		return found && t.isOwn(setting)
	})
	for _, users := range valuesOf(step, "users") {
		for name, user := range pairsOf(users) {
			t.removeKey(user, "passwd", Password(name))
		}
	}
	for _, options := range valuesOf(step, "systemd_firstboot") {
		for _, key := range slices.Sorted(maps.Keys(firstBootFiles)) {
			t.removeKey(options, key, firstBootFiles[key])
		}
	}
	for _, systemctl := range valuesOf(step, "systemctl") {
		t.removeItems(systemctl, "disable", func(unit *yaml.Node) bool {
			return slices.Contains(networkManagers, strings.TrimSuffix(unit.Value, ".service")) && t.isOwn(Network)
		})
	}
}

// hasOwnEffect looks a command or a path up in the family's Effects.
func (t *trimmer) hasOwnEffect(text string) bool {
	for start, setting := range t.family.Effects {
		if strings.HasPrefix(text, start) && t.isOwn(setting) {
			return true
		}
	}
	return false
}

func (t *trimmer) isOwnFile(name string) bool {
	name = path.Clean(name)
	return strings.HasPrefix(name, "/etc/") && t.isOwn(Setting(name))
}

// removeKey removes a key that would replace the setting, if that is the node's own.
func (t *trimmer) removeKey(mapping *yaml.Node, key string, replaces Setting) {
	if len(valuesOf(mapping, key)) > 0 && t.isOwn(replaces) {
		deleteKey(mapping, key)
		t.changed = true
	}
}

// removeItems removes items from the list that a key has.
func (t *trimmer) removeItems(mapping *yaml.Node, key string, unwanted func(item *yaml.Node) bool) {
	for _, list := range valuesOf(mapping, key) {
		before := len(itemsOf(list))
		if before > 0 {
			list.Content = slices.DeleteFunc(list.Content, func(item *yaml.Node) bool { return unwanted(followAlias(item)) })
			t.changed = t.changed || len(list.Content) < before
		}
	}
}

// replacedBy returns the one file that a simple command removes or overwrites, as in "ln -sf A FILE" or "cat A > FILE".
// For any other command it returns "".
func replacedBy(command string) string {
	words := strings.Fields(command)
	if len(words) < 2 || strings.ContainsAny(strings.TrimSpace(command), "\n;&|") {
		return ""
	}
	operands := slices.DeleteFunc(slices.Clone(words[1:]), func(word string) bool { return strings.HasPrefix(word, "-") })
	switch last := words[len(words)-1]; {
	case words[len(words)-2] == ">":
		return last
	case strings.HasPrefix(last, ">/"):
		return last[1:]
	case words[0] == "rm" && len(operands) == 1, (words[0] == "ln" || words[0] == "cp") && len(operands) == 2:
		return operands[len(operands)-1]
	}
	return ""
}

// settingOfEntity takes the text of an item of ensure_entities, which describes one line of an account file.
func settingOfEntity(text string) (setting Setting, found bool) {
	var entity struct {
		Kind, Username, Users, GID string
		Group                      string `yaml:"group_name"`
	}
	switch err := yaml.Unmarshal([]byte(text), &entity); {
	case err != nil:
	case entity.Kind == "shadow":
		return Password(entity.Username), true
	// One that lists users is there to add them to the group.
	case entity.Kind == "group" && entity.GID != "" && entity.Users == "":
		return GroupID(entity.Group), true
	}
	return "", false
}
