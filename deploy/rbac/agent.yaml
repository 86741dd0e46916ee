apiVersion: v1
kind: Namespace
metadata:
  name: osupgrade
---
# Nodes that have a kubeconfig sign in with a token of this account, or with
# client certificates of the group osupgrade:agents.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
  namespace: osupgrade
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: osupgrade-agent
rules:
  # Label and cordon its own Node; see who holds a slot, who is down, and who goes first.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # See whether etcd's pods are Ready. Drain by eviction only, so that disruption budgets always hold.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # For reboot.drain.namespaceSelector.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: osupgrade-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: osupgrade-agent
subjects:
  - kind: ServiceAccount
    name: agent
    namespace: osupgrade
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: osupgrade:agents
---
# Slots, canaries and halts. Lifting a halt deletes its Lease, and is left to people.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: osupgrade-agent
  namespace: osupgrade
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: osupgrade-agent
  namespace: osupgrade
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: osupgrade-agent
subjects:
  - kind: ServiceAccount
    name: agent
    namespace: osupgrade
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: osupgrade:agents
