# Empties each node for a piece of work, in a pool whose jobs must not be interrupted. See docs/disruption.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-long-jobs
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  interruptionBudget:
    percent: 5
  # These pods are never evicted. Nodes without them go first.
  podNonInterruptLabels:
    matchLabels:
      example.com/workload: training
  # The other pods are told this long before their eviction.
  notice: 10m
  # The cordon is left to administrators.
  isolation: Taint
  drainConfig:
    timeout: 30m
    deleteEmptyDirData: false
  packages:
    clean-scratch:
      version: 1.0.0
      interrupt:
        type: noop
      configMap:
        apply.sh: |
          systemd-tmpfiles --clean --prefix /var/tmp
