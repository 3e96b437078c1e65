# See host-scripts/files/README.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-files
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    limits:
      builtin: files
      version: 1.0.0
      uninstall:
        enabled: true
      configMap:
        files.conf: |
          memlock /etc/security/limits.d/90-memlock.conf
          motd    /etc/motd 0644 root:root
        memlock: |
          * - memlock unlimited
        motd: |
          Changes to this host are made through NodeWright.
