# See host-scripts/os-packages/README.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-os-packages
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    tools:
      builtin: os-packages
      version: 1.0.0
      uninstall:
        enabled: true
      configMap:
        packages: |
          nvme-cli
          numactl
