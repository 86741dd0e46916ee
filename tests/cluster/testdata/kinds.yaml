# These make the kinds exist, with Elemental's default drain. With -crds the tests use
# the projects' own definitions, which have schemas.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plans.upgrade.cattle.io
spec:
  group: upgrade.cattle.io
  names: {kind: Plan, plural: plans}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: managedosimages.elemental.cattle.io
spec:
  group: elemental.cattle.io
  names: {kind: ManagedOSImage, plural: managedosimages}
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                drain: {type: object, x-kubernetes-preserve-unknown-fields: true, nullable: true, default: {force: true}}
