apiVersion: v1
kind: ServiceAccount
metadata:
  name: osupgrade-job
---
# For --drain.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: osupgrade-job
rules:
  # A member of etcd lists the others, and waits while one is down.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: osupgrade-job
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: osupgrade-job
subjects:
  - kind: ServiceAccount
    name: osupgrade-job
---
# For --after.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: osupgrade-job
rules:
  - apiGroups: [upgrade.cattle.io]
    resources: [plans]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: osupgrade-job
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: osupgrade-job
subjects:
  - kind: ServiceAccount
    name: osupgrade-job
