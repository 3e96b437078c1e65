# Nothing starts until the annotation is removed. See docs/rollouts.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-paused
  annotations:
    nodewright.nvidia.com/pause: "true"
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    network:
      builtin: sysctl
      version: 1.0.0
      configMap:
        network.conf: net.core.somaxconn = 8192
