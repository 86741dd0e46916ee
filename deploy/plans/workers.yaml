# As control-plane.yaml, but it waits until that Plan has completed the same version.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: osupgrade-workers
spec:
  version: 1.5.0
  concurrency: 1
  nodeSelector:
    matchExpressions:
      - {key: osupgrade, operator: In, values: [enabled]}
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  tolerations:
    - operator: Exists
  serviceAccountName: osupgrade-job
  jobActiveDeadlineSecs: 2592000
  prepare:
    image: registry.example/osupgrade:latest
    args: [job, --stage-only, --after, osupgrade-control-plane]
  upgrade:
    image: registry.example/osupgrade:latest
    command: [/usr/bin/osupgrade, --drain=true]
    args: [job]
