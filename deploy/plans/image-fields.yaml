# Lets "images:" in an overlay reach into a Plan.
images:
  - {kind: Plan, path: spec/prepare/image}
  - {kind: Plan, path: spec/upgrade/image}
