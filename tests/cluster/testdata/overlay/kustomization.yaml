# The overlay of docs/kubernetes.md.
resources:
  - ../../../../deploy
images:
  - name: registry.example/osupgrade
    newName: registry.example/tools/osupgrade
    newTag: v1
patches:
  - target: {kind: Plan}
    patch: |
      - {op: replace, path: /spec/version, value: "2.0"}
