# For system-upgrade-controller, in its own namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: system-upgrade
resources:
  - account.yaml
  - control-plane.yaml
  - workers.yaml
configurations:
  - image-fields.yaml
