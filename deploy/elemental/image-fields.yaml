# Lets "images:" in an overlay reach into a ManagedOSImage.
images:
  - {kind: ManagedOSImage, path: spec/prepare/image}
  - {kind: ManagedOSImage, path: spec/upgradeContainer/image}
