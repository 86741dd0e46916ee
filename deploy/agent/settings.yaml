# docs/rollout.md lists the keys that may be set here. Trust settings never are.
apiVersion: v1
kind: ConfigMap
metadata: {name: osupgrade, namespace: osupgrade}
data:
  # For every node. With no image here, each follows the one in its own files.
  # A node with no trust settings takes only another tag or digest of that repository.
  config.yaml: |
    interval: 1h
  # ROLE.yaml is read next, on Nodes with the label node-role.kubernetes.io/ROLE.
  # etcd's members go one at a time in any group. This one lets others come after them.
  control-plane.yaml: |
    reboot:
      kubernetes:
        group: control-plane
        maxUnavailable: 1
        after: []
  # On k3s and RKE2 a Node may have this role alone.
  etcd.yaml: |
    reboot:
      kubernetes:
        group: control-plane
        maxUnavailable: 1
        after: []
