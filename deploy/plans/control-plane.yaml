apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: osupgrade-control-plane
spec:
  # A tag of the repository that each node tracks. For another repository, add
  # its name to both lists of args.
  version: 1.5.0
  concurrency: 1
  nodeSelector:
    matchExpressions:
      - {key: osupgrade, operator: In, values: [enabled]}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  # The pod has to outlast its node being NotReady.
  tolerations:
    - operator: Exists
  serviceAccountName: osupgrade-job
  # The default of 900 s would cover the download, the drain, the reboot and the checks.
  # This is 30 days: before v0.15.3 the controller takes 0 for the default.
  jobActiveDeadlineSecs: 2592000
  # The download, and any refusal, come before the drain.
  prepare:
    # With no tag the controller would put the version here.
    image: registry.example/osupgrade:latest
    args: [job, --stage-only]
  upgrade:
    image: registry.example/osupgrade:latest
    # The job drains, and only if the node has to reboot. The controller's own drain
    # would come again whenever the Plan runs again, as it does when a Secret changes.
    # The flag is not in args, so that an overlay which replaces them keeps it.
    command: [/usr/bin/osupgrade, --drain=true]
    args: [job]
