package login

import (
	"context"
	"path"
	"slices"
	"strings"
)

// attempt follows the steps that sshd would take for one user, under the settings that apply to them.
type attempt struct {
	settings
	sys       system
	user      account
	serverPID int
}

func (a attempt) outcome(ctx context.Context) answer {
	allowed := allOf(a.isAllowed(), a.user.isOpen(a.sys, a.isOn("usepam")), a.getsShell())
	if allowed.certainty == no {
		return allowed
	}
	return allOf(a.authenticates(ctx), allowed)
}

func (a attempt) isAllowed() answer {
	inGroup := func(pattern string) bool {
		return slices.ContainsFunc(a.user.groups, func(group string) bool { return matches(pattern, group) })
	}
	// USER@HOST in AllowUsers admits the user from some host, which is enough. In DenyUsers it refuses them
	// only from that host.
	allows := func(pattern string) bool {
		user, host, _ := strings.Cut(pattern, "@")
		_, isRemote := hostLike(host)
		return matches(user, a.user.Name) && (host == "" || isRemote)
	}
	denies := func(pattern string) bool { return matches(strings.TrimSuffix(pattern, "@*"), a.user.Name) }
	rootLogin := a.value("permitrootlogin")
	switch users, groups := a.settings["allowusers"], a.settings["allowgroups"]; {
	case a.user.Uid == 0 && (rootLogin == "no" || rootLogin == "forced-commands-only"):
		return refuse("sshd has PermitRootLogin %s", rootLogin)
	case slices.ContainsFunc(a.settings["denyusers"], denies):
		return refuse("sshd's DenyUsers names the account")
	case len(users) > 0 && !slices.ContainsFunc(users, allows):
		return refuse("sshd's AllowUsers does not name the account")
	case slices.ContainsFunc(a.settings["denygroups"], inGroup):
		return refuse("sshd's DenyGroups names one of its groups")
	case len(groups) > 0 && !slices.ContainsFunc(groups, inGroup):
		return refuse("sshd's AllowGroups names none of its groups")
	case a.isOn("refuseconnection"):
		return refuse("sshd has RefuseConnection yes")
	}
	return granted
}

// matches applies one of sshd's patterns, in which only * and ? are special.
func matches(pattern, name string) bool {
	ok, _ := path.Match(strings.NewReplacer(`\`, `\\`, `[`, `\[`).Replace(pattern), name)
	return ok
}

func (a attempt) getsShell() answer {
	switch command := a.value("forcecommand"); {
	case a.value("maxsessions") == "0":
		return refuse("sshd has MaxSessions 0")
	case command != "" && givesNoShell(a.settings["forcecommand"][0]):
		return refuse("sshd has ForceCommand %s", a.settings["forcecommand"][0])
	case command != "", a.value("chrootdirectory") != "":
		return cannotTell("sshd has a ForceCommand or a ChrootDirectory")
	}
	return granted
}

// authenticates evaluates AuthenticationMethods. That has several lists of methods, and all the methods of one
// list must succeed.
func (a attempt) authenticates(ctx context.Context) answer {
	lists, required := a.settings["authenticationmethods"], true
	if len(lists) == 0 || lists[0] == "any" {
		lists, required = []string{"publickey", "password", "keyboard-interactive", "gssapi-with-mic", "hostbased"}, false
	}
	var answers []answer
	for _, list := range lists {
		var steps []answer
		for method := range strings.SplitSeq(list, ",") {
			method, _, _ = strings.Cut(method, ":")
			steps = append(steps, a.method(ctx, method, required))
		}
		result := allOf(steps[0], steps[1:]...)
		if result.certainty == yes {
			return result
		}
		answers = append(answers, result)
	}
	return anyOf(answers...)
}

// method evaluates one authentication method. required is set if AuthenticationMethods names it.
func (a attempt) method(ctx context.Context, name string, required bool) answer {
	asksPAM := a.isOn("usepam") && a.isOn("kbdinteractiveauthentication")
	switch {
	case name == "publickey":
		return a.byKey(ctx)
	case name == "password":
		return a.byPassword(a.isOn("passwordauthentication"))
	case name == "keyboard-interactive" && required && asksPAM:
		return anyOf(a.byPassword(true), cannotTell("PAM may ask for a second factor"))
	case name == "keyboard-interactive" && (required || asksPAM):
		return a.byPassword(asksPAM)
	case name == "gssapi-with-mic" && a.isOn("gssapiauthentication") && hasContent(a.sys, "/etc/krb5.keytab"),
		name == "hostbased" && a.isOn("hostbasedauthentication"),
		name == "none":
		return cannotTell("sshd allows the method %s", name)
	case required:
		return refuse("sshd's AuthenticationMethods requires %s, which is not set up", name)
	}
	return answer{}
}

func (a attempt) byPassword(enabled bool) answer {
	switch {
	case !enabled:
		return refuse("sshd takes no password")
	case a.user.Uid == 0 && !a.isOn("permitrootlogin"):
		return refuse("sshd takes no password from root")
	case a.user.hasPassword(), a.user.password == "" && a.isOn("permitemptypasswords"):
		return granted
	}
	return refuse("the account has no password")
}
