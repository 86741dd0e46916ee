# Only for nodes that osupgrade installed: the job refuses any other.
apiVersion: elemental.cattle.io/v1beta1
kind: ManagedOSImage
metadata:
  name: osupgrade
spec:
  # The operator passes on only the tag, so the args name the repository again.
  osImage: registry.example/os/node:1.5.0
  clusterTargets:
    - clusterName: my-cluster
  nodeSelector:
    matchLabels:
      osupgrade: enabled
  concurrency: 1
  # The job drains, and only if the node has to reboot. The operator's drain would come
  # again with each new run of its Plan, so it gets a selector that no pod can match.
  # "drain: null" would not do: kubectl apply drops a null, and the default drain returns.
  drain:
    podSelector:
      matchExpressions:
        - {key: osupgrade, operator: Exists}
        - {key: osupgrade, operator: DoesNotExist}
  cordon: false
  prepare:
    image: registry.example/osupgrade:latest
    args: [job, registry.example/os/node, --stage-only]
  upgradeContainer:
    image: registry.example/osupgrade:latest
    # Without a command the operator would put its own script here.
    command: [/usr/bin/osupgrade, --drain=true, --drain-force=true]
    args: [job, registry.example/os/node]
