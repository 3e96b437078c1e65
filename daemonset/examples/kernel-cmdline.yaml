# See host-scripts/kernel-cmdline/README.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-kernel-cmdline
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    iommu:
      builtin: kernel-cmdline
      version: 1.0.0
      uninstall:
        enabled: true
      interrupt:
        type: reboot
      configInterrupts:
        arguments:
          type: reboot
      configMap:
        arguments: |
          iommu=pt
          transparent_hugepage=madvise
