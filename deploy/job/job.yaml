# Upgrades and reboots one node, with no controller. It does not drain.
# The pod has the shape that system-upgrade-controller gives its own.
apiVersion: batch/v1
kind: Job
metadata:
  name: osupgrade
spec:
  # The reboot ends the first pod, and the next one gives the verdict.
  backoffLimit: 20
  podFailurePolicy:
    rules:
      # Wrong usage, a refused image and a fallback stay what they are.
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 3, 5]}
  template:
    spec:
      nodeName: my-node
      restartPolicy: Never
      hostPID: true
      hostIPC: true
      hostNetwork: true
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      containers:
        - name: upgrade
          image: registry.example/osupgrade:latest
          args: [job, "registry.example/os/node:1.5.0"]
          env:
            # All pods of one Job install the same digest, wherever the tag moves.
            - name: OSUPGRADE_JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          securityContext:
            privileged: true
          volumeMounts:
            - {name: host-root, mountPath: /host}
      volumes:
        - name: host-root
          hostPath: {path: /, type: Directory}
