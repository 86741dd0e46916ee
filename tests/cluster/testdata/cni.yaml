# Its pod has no probe, and dies again and again on a host that has the file.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni, namespace: default}
spec:
  selector:
    matchLabels: {app: cni}
  template:
    metadata:
      labels: {app: cni}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      containers:
        - name: cni
          image: registry.example/pause:latest
          imagePullPolicy: IfNotPresent
          args: [/host/breaks-cni]
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /usr/share}
