# All that nodes need to upgrade themselves in turn, on Kubernetes 1.31 or later.
# docs/fleet.md shows the overlay that names your copy of the image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../rbac
  - accounts.yaml
  - policy.yaml
  - settings.yaml
  - daemonset.yaml
patches:
  # The pod has the host's network, and one directory of the host.
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: osupgrade
        labels: {pod-security.kubernetes.io/enforce: privileged}
