# A base for your own overlay: docs/kubernetes.md shows one. elemental/ and job/
# are other ways to run the job, and take the place of plans/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac
  - plans
