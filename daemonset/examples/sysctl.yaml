# See host-scripts/sysctl/README.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-sysctl
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    network:
      builtin: sysctl
      version: 1.0.0
      uninstall:
        enabled: true
      configMap:
        network.conf: |
          net.core.somaxconn = 8192
          net.ipv4.tcp_keepalive_time = 600
