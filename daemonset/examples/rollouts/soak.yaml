# Each node must serve for half an hour before the next one starts. See docs/rollouts.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-soak
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  interruptionBudget:
    count: 1
  soak: 30m
  packages:
    iommu:
      builtin: kernel-cmdline
      version: 1.0.0
      interrupt:
        type: reboot
      configMap:
        arguments: iommu=pt
