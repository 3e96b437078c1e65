# See host-scripts/script/README.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-script
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    banner:
      version: 1.0.0
      uninstall:
        enabled: true
      env:
        - name: TEAM
          value: platform
      configMap:
        config.sh: |
          set -eu
          echo "This host is managed by $TEAM." > /etc/managed-by
        config_check.sh: |
          grep -qF "$TEAM" /etc/managed-by
        uninstall.sh: |
          rm -f /etc/managed-by
        uninstall_check.sh: |
          test ! -e /etc/managed-by
