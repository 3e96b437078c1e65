# Checks the settings every ten minutes, and applies them again if they have changed. See docs/health.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-drift
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  drift:
    interval: 10m
    action: Repair
  packages:
    network:
      builtin: sysctl
      version: 1.0.0
      configMap:
        network.conf: net.core.somaxconn = 8192
