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
  jobActiveDeadlineSecs: 0
  # The download, and any refusal, come before the drain.
  prepare:
    # With no tag the controller would put the version here.
    image: registry.example/osupgrade:latest
    args: [job, --stage-only]
  drain:
    skipWaitForDeleteTimeout: 60
  upgrade:
    image: registry.example/osupgrade:latest
    args: [job]
