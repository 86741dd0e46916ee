# The hosts' agents. policy.yaml keeps each token to the Node that it is bound to.
apiVersion: v1
kind: ServiceAccount
metadata: {name: node, namespace: osupgrade}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: osupgrade-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: osupgrade-agent}
subjects:
  - {kind: ServiceAccount, name: node, namespace: osupgrade}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: osupgrade-node, namespace: osupgrade}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: osupgrade-agent}
subjects:
  - {kind: ServiceAccount, name: node, namespace: osupgrade}
---
# The DaemonSet's pods, which get those tokens.
apiVersion: v1
kind: ServiceAccount
metadata: {name: handover, namespace: osupgrade}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: osupgrade-handover, namespace: osupgrade}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [node]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: osupgrade-handover, namespace: osupgrade}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: osupgrade-handover}
subjects:
  - {kind: ServiceAccount, name: handover, namespace: osupgrade}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: osupgrade-handover}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # The API servers' own addresses, which work with no kube-proxy.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: osupgrade-handover}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: osupgrade-handover}
subjects:
  - {kind: ServiceAccount, name: handover, namespace: osupgrade}
