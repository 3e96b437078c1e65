# Reboots start only on weekend nights, Berlin time. See docs/rollouts.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-windows
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  windows:
    - {days: [Fri, Sat], start: "21:00", end: "05:00", timeZone: Europe/Berlin}
  packages:
    iommu:
      builtin: kernel-cmdline
      version: 1.0.0
      interrupt:
        type: reboot
      configMap:
        arguments: iommu=pt
