# RBAC grants by kind. These policies keep a token to the Node that it is bound to.
# docs/security.md says what one can still do.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: osupgrade-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, events, pods/eviction]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
  matchConditions:
    - name: a-host
      expression: request.userInfo.username == 'system:serviceaccount:osupgrade:node'
  variables:
    - name: me
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - name: what
      expression: request.resource.resource
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    - name: notes
      expression: object.metadata.?annotations.orValue({})
    - name: oldNotes
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    # With these a node keeps autoscalers off during its turn.
    - name: autoscalerNotes
      expression: "['karpenter.sh/do-not-disrupt', 'cluster-autoscaler.kubernetes.io/scale-down-disabled']"
    - name: kind
      expression: variables.labels[?'osupgrade/lease'].orValue('')
    - name: holder
      expression: dyn(object).spec.?holderIdentity.orValue('')
    - name: oldHolder
      expression: "oldObject == null ? '' : dyn(oldObject).spec.?holderIdentity.orValue('')"
  validations:
    - message: the token must be bound to a Node
      reason: Forbidden
      expression: variables.me != ''

    - message: a node may change only its own Node
      reason: Forbidden
      expression: variables.what != 'nodes' || request.name == variables.me
    - message: a node may change only the labels under osupgrade/, and not osupgrade/hold
      reason: Forbidden
      expression: >-
        variables.what != 'nodes' ||
        [[variables.labels, variables.oldLabels], [variables.oldLabels, variables.labels]].all(pair, pair[0].all(key,
          key.startsWith('osupgrade/') && key != 'osupgrade/hold' || key in pair[1] && pair[1][key] == pair[0][key]))
    - message: a node may change only the annotations under osupgrade/, and the two that keep autoscalers off
      reason: Forbidden
      expression: >-
        variables.what != 'nodes' ||
        [[variables.notes, variables.oldNotes], [variables.oldNotes, variables.notes]].all(pair, pair[0].all(key,
          key.startsWith('osupgrade/') || key in variables.autoscalerNotes || key in pair[1] && pair[1][key] == pair[0][key]))
    - message: of the rest of its Node, a node may change only the cordon and the taint osupgrade/draining
      reason: Forbidden
      expression: >-
        variables.what != 'nodes' ||
        ['podCIDR', 'podCIDRs', 'providerID', 'externalID', 'configSource'].all(key, dyn(object).spec[?key] == dyn(oldObject).spec[?key]) &&
        ['ownerReferences', 'finalizers'].all(key, dyn(object).metadata[?key] == dyn(oldObject).metadata[?key]) &&
        dyn(object).spec.?taints.orValue([]).filter(t, t.key != 'osupgrade/draining' || t.effect != 'NoSchedule') ==
        dyn(oldObject).spec.?taints.orValue([]).filter(t, t.key != 'osupgrade/draining' || t.effect != 'NoSchedule')

    - message: a node may record Events only of its own Node
      reason: Forbidden
      expression: >-
        variables.what != 'events' ||
        dyn(object).involvedObject.?kind.orValue('') == 'Node' && dyn(object).involvedObject.?name.orValue('') == variables.me

    # The label is what brings an eviction before the policy osupgrade-eviction.
    - message: an eviction needs the label osupgrade/eviction
      reason: Forbidden
      expression: variables.what != 'pods' || 'osupgrade/eviction' in variables.labels

    - message: a node may write only slots, canaries and halts, and may not turn one into another
      reason: Forbidden
      expression: >-
        variables.what != 'leases' ||
        (variables.kind in ['slot', 'halt'] ? object.metadata.name.startsWith(variables.kind + '.') :
          variables.kind.startsWith('canary.') && object.metadata.name == variables.kind) &&
        !has(object.metadata.ownerReferences) && !has(object.metadata.finalizers) &&
        (oldObject == null || ['osupgrade/lease', 'osupgrade/group'].all(key, variables.labels[?key] == variables.oldLabels[?key]))
    - message: a node may halt an image in its own name, and may not change a halt
      reason: Forbidden
      expression: >-
        variables.what != 'leases' || variables.kind != 'halt' ||
        oldObject == null && variables.notes[?'osupgrade/reporter'].orValue('') == variables.me
    - message: a node may claim only for itself, and only what is free
      reason: Forbidden
      expression: >-
        variables.what != 'leases' || variables.kind == 'halt' ||
        variables.holder == '' || variables.holder == variables.me && variables.oldHolder in ['', variables.me]
    # The label is what brings the write before the policy osupgrade-claim.
    - message: to free the claim of another node needs the label osupgrade/reclaimed
      reason: Forbidden
      expression: variables.what != 'leases' || variables.oldHolder in ['', variables.me] || 'osupgrade/reclaimed' in variables.labels
    - message: only its canary may pass an image, and that is final
      reason: Forbidden
      expression: >-
        variables.what != 'leases' || !('osupgrade/passed' in variables.oldNotes) &&
        (!('osupgrade/passed' in variables.notes) || variables.oldHolder == variables.me && variables.notes['osupgrade/passed'] == variables.me)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: osupgrade-node}
spec:
  policyName: osupgrade-node
  validationActions: [Deny]
---
# An Eviction names its pod and no more, so this is asked once for each pod of the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: osupgrade-eviction}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    # Other programs' evictions are spared that cost.
    objectSelector:
      matchExpressions: [{key: osupgrade/eviction, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  validations:
    - message: a node may evict only the pods on it
      reason: Forbidden
      expression: >-
        params.metadata.name != request.name || request.userInfo.username != 'system:serviceaccount:osupgrade:node' ||
        [params.spec.?nodeName.orValue('')] == request.userInfo.extra['authentication.kubernetes.io/node-name']
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: osupgrade-eviction}
spec:
  policyName: osupgrade-eviction
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
# This is asked once for each Node that has a turn. So the claim of a deleted Node can be freed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: osupgrade-claim}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: osupgrade/reclaimed, operator: Exists}]
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases]}
  validations:
    - message: a node may free the claim of another only if that Node is deleted, or is down and has not begun its trial
      reason: Forbidden
      expression: >-
        params.metadata.name != oldObject.spec.?holderIdentity.orValue('') ||
        request.userInfo.username != 'system:serviceaccount:osupgrade:node' ||
        [params.metadata.name] == request.userInfo.extra['authentication.kubernetes.io/node-name'] ||
        oldObject.metadata.annotations[?'osupgrade/stage'].orValue('') == params.metadata.name + '/chosen' &&
        !params.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: osupgrade-claim}
spec:
  policyName: osupgrade-claim
  validationActions: [Deny]
  paramRef:
    selector:
      matchExpressions: [{key: osupgrade/claim, operator: Exists}]
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: osupgrade-handover}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [serviceaccounts/token]}
  matchConditions:
    - name: a-pod
      expression: request.userInfo.username == 'system:serviceaccount:osupgrade:handover'
  validations:
    - message: a pod may ask only for a token that is bound to its own Node, for an hour at most
      reason: Forbidden
      expression: >-
        object.spec.?boundObjectRef.?kind.orValue('') == 'Node' && object.spec.expirationSeconds <= 3600 &&
        [object.spec.boundObjectRef.name] == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: osupgrade-handover}
spec:
  policyName: osupgrade-handover
  validationActions: [Deny]
