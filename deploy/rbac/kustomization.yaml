# What the agent needs for the kubernetes and flatcar coordinators:
#   kubectl apply -k deploy/rbac
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - agent.yaml
