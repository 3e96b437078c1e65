# See host-scripts/systemd-unit/README.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-systemd-unit
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    scratch-cleaner:
      builtin: systemd-unit
      version: 1.0.0
      uninstall:
        enabled: true
      configMap:
        scratch-cleaner.service: |
          [Unit]
          ConditionPathIsDirectory=/scratch

          [Service]
          Type=oneshot
          ExecStart=/usr/bin/find /scratch -xdev -type f -mtime +7 -delete
        scratch-cleaner.timer: |
          [Timer]
          OnCalendar=daily

          [Install]
          WantedBy=timers.target
