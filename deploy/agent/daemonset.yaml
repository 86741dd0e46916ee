# The pod upgrades nothing. It hands a token and the settings to the host's agent.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: osupgrade, namespace: osupgrade}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: osupgrade}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: osupgrade}
    spec:
      serviceAccountName: handover
      nodeSelector: {kubernetes.io/os: linux}
      # It has to run on a node that is cordoned or NotReady, or has no pod network.
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        - name: handover
          image: registry.example/osupgrade:latest
          # A token must not wait for a registry.
          imagePullPolicy: IfNotPresent
          args: [fleet, handover]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 1m, memory: 24Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            # A confined container may write no file of the host.
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: host, mountPath: /var/lib/osupgrade/cluster}
            - {name: settings, mountPath: /settings, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /var/lib/osupgrade/cluster, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: osupgrade}
