# Caps the journal, and restarts journald now and whenever size.conf changes. See docs/disruption.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-service-restart
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    journal-size:
      version: 1.0.0
      interrupt:
        type: service
        services: [systemd-journald]
      configInterrupts:
        size.conf:
          type: service
          services: [systemd-journald]
      configMap:
        size.conf: |
          [Journal]
          SystemMaxUse=2G
        config.sh: |
          install -D -m 644 "$SKYHOOK_DIR/configmaps/size.conf" /etc/systemd/journald.conf.d/90-size.conf
        post_interrupt_check.sh: |
          systemctl is-active systemd-journald
