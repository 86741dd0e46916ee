# packaging/package sets the variables.
name: osupgrade
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: osupgrade maintainers
license: Apache-2.0
description: |-
  Upgrade an immutable OS from a container image, with automatic fallback
  Installs a container image that holds a kernel, an initramfs and systemd on a
  disk, upgrades it, and boots the old system when the new one fails.
# No script enables the units: a node's early boot does, and elsewhere they have
# nothing to do.
contents:
  - src: ${STAGE}/
    dst: /usr # with a slash after it, nfpm would flatten the tree
    expand: true
depends: [e2fsprogs]
# GRUB's tools are for osupgrade install, so an OS image can do without them.
overrides:
  deb:
    recommends:
      - btrfs-progs
      - ca-certificates
      - grub-common
      - grub-efi-amd64-bin | grub-efi-arm64-bin
      - grub-pc-bin | grub-efi-arm64-bin
  rpm:
    recommends:
      - btrfs-progs
      - ca-certificates
      - (grub2-tools or grub2)
      - (grub2-efi-x64-modules or grub2-efi-aa64-modules or grub2-x86_64-efi or grub2-arm64-efi)
      - (grub2-pc-modules or grub2-i386-pc)
