# Raises every service's locked-memory limit, which takes a reboot. See docs/disruption.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-reboot
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  interruptionBudget:
    count: 1
  packages:
    memlock:
      version: 1.0.0
      interrupt:
        type: reboot
      uninstall:
        enabled: true
      configMap:
        apply.sh: |
          set -eu
          mkdir -p /etc/systemd/system.conf.d
          printf '[Manager]\nDefaultLimitMEMLOCK=infinity\n' > /etc/systemd/system.conf.d/90-memlock.conf
        post_interrupt_check.sh: |
          [ "$(systemctl show --property DefaultLimitMEMLOCK --value)" = infinity ]
        uninstall.sh: |
          rm -f /etc/systemd/system.conf.d/90-memlock.conf
