package fleet

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

const leasesPath = "/apis/coordination.k8s.io/v1/namespaces/osupgrade/leases"

// send makes one request as a dry run, which admission judges like any other.
func (l lab) send(as *rest.Config, method, path, body string) error {
	client, err := kube.NewClient(as)
	l.ok(err)
	contentType := map[string]string{http.MethodPatch: "application/merge-patch+json"}[method]
	return client.Core.RESTClient().Verb(method).AbsPath(path).Param("dryRun", "All").
		SetHeader("Content-Type", cmp.Or(contentType, "application/json")).Body([]byte(body)).Do(l.Context()).Error()
}

// edited is the Lease as it is, with each old text replaced by the new one after it.
func (l lab) edited(name string, oldNew ...string) string {
	lease, err := l.Client.Core.RESTClient().Get().AbsPath(leasesPath, name).SetHeader("Accept", "application/json").DoRaw(l.Context())
	l.ok(err)
	if !strings.Contains(string(lease), oldNew[0]) {
		l.Fatalf("%q is not in %s", oldNew[0], lease)
	}
	return strings.NewReplacer(oldNew...).Replace(string(lease))
}

func (l lab) leaseOf(target reboot.Target) string {
	board, err := l.Client.LeasesIn("osupgrade").Read(l.Context())
	l.ok(err)
	return board.Canary(kube.Image{Digest: target.Digest, ConfigDigest: target.ConfigDigest}).Name
}

func haltsNameIsTaken(l lab) {
	ctx, bad := l.Context(), l.proven(l.prefix+"bad")
	first, failed := l.peer("first", kubernetes.Options{}), l.peer("failed", kubernetes.Options{})
	client, err := kube.NewClient(l.NodeConfig(l, first.name))
	l.ok(err)
	sum := sha256.Sum256([]byte(bad.Digest))
	l.ok(client.Core.RESTClient().Post().AbsPath(leasesPath).SetHeader("Content-Type", "application/json").Body(fmt.Appendf(nil,
		`{"metadata":{"name":"halt.%x","labels":{"osupgrade/lease":"halt"},"annotations":{"osupgrade/reporter":%q}},"spec":{}}`, sum[:8], first.name)).Do(ctx).Error())
	before := len(l.status().Halts)
	for range 2 {
		l.ok(failed.Release(ctx, bad, reboot.FellBack))
	}
	l.wantWait(first.Acquire(ctx, bad), reboot.ReasonHalted, failed.name)
	if added := len(l.status().Halts) - before; added != 1 {
		l.Errorf("one failure has made %d halts", added)
	}
	l.resume(bad.Version)
	l.ok(first.Acquire(ctx, bad))
	l.resume("")
}

func policyRefuses(l lab) {
	ctx, v2, proven, bad := l.Context(), l.target("2"), l.proven("1"), l.target(l.prefix+"bad")
	me, other := l.peer("me", kubernetes.Options{}), l.peer("other", kubernetes.Options{})
	l.ok(other.Release(ctx, bad, reboot.FellBack))
	l.ok(other.Acquire(ctx, v2))
	l.AddPod(l, me.name, l.prefix+"mine")
	l.AddPod(l, other.name, l.prefix+"theirs")
	l.Kubectl(l, "label", "node", me.name, kube.LabelHold+"=true")
	halt := strings.Fields(l.Kubectl(l, "get", "leases", "-n", "osupgrade", "-l", "osupgrade/lease=halt", "-o", "jsonpath={.items[*].metadata.name}"))[0]

	host, pod := l.NodeConfig(l, me.name), l.PodConfig(l, me.name)
	own, slot, canary := "/api/v1/nodes/"+me.name, kube.NewSlot(other.options.Group, 0).Name, l.leaseOf(v2)
	type request struct {
		as                 *rest.Config
		method, path, body string
	}
	patch := func(body string) request { return request{host, http.MethodPatch, own, body} }
	evict := func(name, labels string) request {
		return request{host, http.MethodPost, "/api/v1/namespaces/default/pods/" + l.prefix + name + "/eviction",
			fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"%s%s","labels":{%s}}}`, l.prefix, name, labels)}
	}
	event := func(node string) request {
		return request{host, http.MethodPost, "/api/v1/namespaces/default/events", fmt.Sprintf(`{"metadata":{"name":"e"},"involvedObject":{"kind":"Node","name":%q}}`, node)}
	}
	create := func(name, kind, holder, annotations string) request {
		return request{host, http.MethodPost, leasesPath,
			fmt.Sprintf(`{"metadata":{"name":%q,"labels":{"osupgrade/lease":%q},"annotations":{%s}},"spec":{"holderIdentity":%q}}`, name, kind, annotations, holder)}
	}
	update := func(name string, oldNew ...string) request {
		return request{host, http.MethodPut, leasesPath + "/" + name, l.edited(name, oldNew...)}
	}
	token := func(as *rest.Config, account, spec string) request {
		return request{as, http.MethodPost, "/api/v1/namespaces/osupgrade/serviceaccounts/" + account + "/token", `{"spec":{` + spec + `}}`}
	}
	boundTo := func(node string, seconds int) string {
		return fmt.Sprintf(`"expirationSeconds":%d,"boundObjectRef":{"apiVersion":"v1","kind":"Node","name":%q}`, seconds, node)
	}
	const labelled, allowed, byRBAC = `"osupgrade/eviction":""`, "", "cannot "
	const reclaimed = `"labels":{"osupgrade/reclaimed":"",`
	holder := func(node string) string { return fmt.Sprintf(`"holderIdentity":%q`, node) }

	for name, c := range map[string]struct {
		request
		refusal string
	}{
		"its state":          {patch(`{"metadata":{"labels":{"osupgrade/state":"x"},"annotations":{"osupgrade/message":"x"}}}`), allowed},
		"its cordon":         {patch(`{"spec":{"unschedulable":true}}`), allowed},
		"another Node":       {request{host, http.MethodPatch, "/api/v1/nodes/" + other.name, `{"spec":{"unschedulable":false}}`}, "only its own Node"},
		"an unbound token":   {request{l.TokenConfig(l, "node", nil), http.MethodPatch, own, `{"spec":{"unschedulable":true}}`}, "must be bound"},
		"a new label":        {patch(`{"metadata":{"labels":{"node-role.kubernetes.io/control-plane":""}}}`), "under osupgrade/"},
		"a label's removal":  {patch(`{"metadata":{"labels":{"kubernetes.io/hostname":null}}}`), "under osupgrade/"},
		"an annotation":      {patch(`{"metadata":{"annotations":{"a":"b"}}}`), "under osupgrade/"},
		"an autoscaler's":    {patch(`{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":"true"}}}`), allowed},
		"that as a label":    {patch(`{"metadata":{"labels":{"karpenter.sh/do-not-disrupt":"true"}}}`), "under osupgrade/"},
		"its hold":           {patch(`{"metadata":{"labels":{"osupgrade/hold":null}}}`), "not osupgrade/hold"},
		"its taints":         {patch(`{"spec":{"taints":null}}`), "only the cordon"},
		"its provider":       {patch(`{"spec":{"providerID":"x"}}`), "only the cordon"},
		"its owner":          {patch(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Node","name":"x","uid":"1"}]}}`), "only the cordon"},
		"its status":         {request{host, http.MethodPatch, own + "/status", `{}`}, byRBAC},
		"its deletion":       {request{host, http.MethodDelete, own, `{}`}, byRBAC},
		"its pod":            {evict("mine", labelled), allowed},
		"another's pod":      {evict("theirs", labelled), "only the pods on it"},
		"a bare eviction":    {evict("theirs", ""), "needs the label"},
		"its Event":          {event(me.name), allowed},
		"another's Event":    {event(other.name), "only of its own Node"},
		"a free slot":        {create("slot.x.0", "slot", me.name, ""), allowed},
		"a slot for another": {create("slot.x.0", "slot", other.name, ""), "only for itself"},
		"taking a slot":      {update(slot, holder(other.name), holder(me.name)), "only what is free"},
		"freeing a slot":     {update(slot, holder(other.name), holder(""), `"labels":{`, reclaimed), "only if that Node is deleted"},
		"a bare freeing":     {update(slot, holder(other.name), holder("")), "needs the label"},
		"editing a slot":     {update(slot, "/trying", "/chosen"), "only for itself"},
		"hiding a slot":      {update(slot, `"osupgrade/lease":"slot"`, `"osupgrade/lease":"x"`, holder(other.name), holder("")), "may "},
		"freeing a canary":   {update(canary, holder(other.name), holder(""), `"labels":{`, reclaimed), "only if that Node is deleted"},
		"a passed image":     {create("canary.x", "canary.x", "", fmt.Sprintf(`"osupgrade/passed":%q`, me.name)), "only its canary may pass"},
		"undoing a pass":     {update(l.leaseOf(proven), `"osupgrade/passed"`, `"x"`), "that is final"},
		"a pause":            {create("pause", "pause", "", ""), "only slots, canaries and halts"},
		"the pause's name":   {create("pause", "slot", "", ""), "only slots, canaries and halts"},
		"its halt":           {create("halt.x", "halt", me.name, fmt.Sprintf(`"osupgrade/reporter":%q`, me.name)), allowed},
		"another's halt":     {create("halt.x", "halt", other.name, fmt.Sprintf(`"osupgrade/reporter":%q`, other.name)), "in its own name"},
		"editing a halt":     {update(halt, "sha256:", "sha000:"), "may not change a halt"},
		"lifting a halt":     {request{host, http.MethodDelete, leasesPath + "/" + halt, `{}`}, byRBAC},
		"the settings":       {request{host, http.MethodPatch, "/api/v1/namespaces/osupgrade/configmaps/osupgrade", `{}`}, byRBAC},
		"renewing itself":    {token(host, "node", boundTo(me.name, 3600)), byRBAC},
		"the pod's token":    {token(pod, "node", boundTo(me.name, 3600)), allowed},
		"a token of another": {token(pod, "node", boundTo(other.name, 3600)), "its own Node"},
		"a token of none":    {token(pod, "node", `"expirationSeconds":3600`), "its own Node"},
		"a token for years":  {token(pod, "node", boundTo(me.name, 1<<30)), "an hour at most"},
		"a wider account":    {token(pod, "agent", boundTo(me.name, 3600)), byRBAC},
	} {
		err := l.send(c.as, c.method, c.path, c.body)
		refused := apierrors.IsForbidden(err) && strings.Contains(err.Error(), c.refusal) && testkube.RefusedByPolicy(err) == (c.refusal != byRBAC)
		if c.refusal == allowed && err != nil || c.refusal != allowed && !refused {
			l.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}

	l.DeleteNode(l, me.name)
	testkube.Eventually(l, func() error {
		if err := l.send(host, http.MethodGet, leasesPath, ""); !apierrors.IsUnauthorized(err) {
			return fmt.Errorf("the token of a deleted Node: %w", err)
		}
		return nil
	})
}
