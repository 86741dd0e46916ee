# The node's own files of this kind go in /oem.
name: Say that the stages have run
stages:
  initramfs:
    - if: '[ -f /run/elemental/active_mode ]'
      files:
        - path: /etc/motd
          permissions: 0644
          content: |
            A configuration stage wrote this.
