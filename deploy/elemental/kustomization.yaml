# For the management cluster of Elemental's operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleet-default
resources:
  - image.yaml
configurations:
  - image-fields.yaml
