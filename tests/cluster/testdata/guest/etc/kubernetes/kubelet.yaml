apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# The default is below /usr, which is read-only.
volumePluginDir: /var/lib/kubelet/volume-plugins
# The control plane cannot reach the guest anyway.
enableServer: false
healthzPort: 0
# These only cost time under emulation.
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
