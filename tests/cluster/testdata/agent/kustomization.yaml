# The overlay of docs/fleet.md.
resources:
  - ../../../../deploy/agent
images:
  - {name: registry.example/osupgrade, newName: registry.example/tools/osupgrade, newTag: v1}
patches:
  - patch: |
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: osupgrade, namespace: osupgrade}
      data:
        config.yaml: |
          image: registry.example/os/node:stable
          interval: 1h
          reboot:
            windows: ["Mon..Thu 09:00-16:00"]
            kubernetes: {maxUnavailable: 50, soak: 1h}
