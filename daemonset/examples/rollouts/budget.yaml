# A quarter of the pool reboots at a time. See docs/rollouts.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-budget
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  interruptionBudget:
    percent: 25
  packages:
    iommu:
      builtin: kernel-cmdline
      version: 1.0.0
      interrupt:
        type: reboot
      configMap:
        arguments: iommu=pt
