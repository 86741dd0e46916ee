package flatcar

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func (c *coordinator) waitForGrant(node *corev1.Node) error {
	switch {
	case c.isTrue(node.Annotations, rebootPaused):
		return reboot.Waitf(reboot.ReasonOperator, "an administrator to remove the annotation %s%s=true", c.Prefix, rebootPaused)
	case c.isTrue(node.Labels, beforeReboot):
		return reboot.Waitf(reboot.ReasonOperator, "the update operator's before-reboot annotations%s", misspeltTrues(node.Annotations))
	}
	ok := c.Prefix + rebootOK
	return reboot.Waitf(reboot.ReasonLock, "the update operator to set %s=true%s", ok, misspeltTrues(map[string]string{ok: node.Annotations[ok]}))
}

func (c *coordinator) waitForClose(node *corev1.Node) error {
	if c.isTrue(node.Labels, afterReboot) {
		return reboot.Waitf(reboot.ReasonOperator, "the update operator's after-reboot annotations%s", misspeltTrues(node.Annotations))
	}
	return reboot.Waitf(reboot.ReasonOperator, "the update operator to set %s%s=false", c.Prefix, rebootOK)
}

// misspeltTrues points out values that were meant as true. The operator accepts
// only "true", and logs nothing while it waits. Only its own flags say which
// keys it waits on, so every annotation is checked.
func misspeltTrues(annotations map[string]string) string {
	var misses []string
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if value := annotations[key]; flaw(value) != "" {
			misses = append(misses, fmt.Sprintf("%s is `%s`, %s", key, text.Line(text.Clip(value, 40)), flaw(value)))
		}
	}
	if len(misses) == 0 {
		return ""
	}
	return ": " + text.Some(misses) + ", and the operator accepts only `true`"
}

func flaw(value string) string {
	const quotes = "\"'`“”‘’"
	switch core := strings.ToLower(strings.Trim(value, quotes+"\\ \t\r\n")); {
	case value == "true", core != "true" && core != "yes":
		return ""
	case strings.ContainsAny(value, quotes):
		return "with the quotes"
	case core == "yes":
		return "another word"
	case strings.EqualFold(value, "true"):
		return "with capitals"
	}
	return "with more around it"
}
