# Copy what you need to /etc/osupgrade/config.yaml, or to a file in config.d
# beside it, and check it with "osupgrade config". Every key is optional.
# The files in config.d win, and osupgrade install leaves 00-install.yaml there.

# What "osupgrade upgrade" with no argument, and the agent, follow.
image: registry.example/os/node:stable
# Without this, the node never upgrades itself.
interval: 1h

trust:
  # An image needs a cosign signature by one of these.
  keys: [/etc/osupgrade/cosign.pub]

kernelArgs: ["console=ttyS0,115200"]
# Kept across upgrades, beside /etc, /var, /home, /root and /srv.
persist: [/opt/cni]

health:
  # A new system that is not healthy by then is given up.
  timeout: 10m
  # Enabled services that ran before an upgrade must run after it. So must these,
  units: [containerd]
  # and these need not.
  ignore: ["getty@*"]

reboot:
  # none, kubernetes, flatcar, fleetlock or kured
  coordinator: none
  windows: ["Sat,Sun 23:00-02:00"]
  timeZone: Europe/Berlin
