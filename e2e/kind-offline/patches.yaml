# Added to the kubeadmConfigPatches that end kind-config.yaml.
- |
  kind: KubeletConfiguration
  cgroupDriver: cgroupfs
  failCgroupV1: false
