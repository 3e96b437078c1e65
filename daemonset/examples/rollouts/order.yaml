# Every node finishes the first resource before any starts the second. See docs/rollouts.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-order
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  priority: 10
  sequencing: all
  packages:
    network:
      builtin: sysctl
      version: 1.0.0
      configMap:
        network.conf: net.core.somaxconn = 8192
---
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-order-second
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  priority: 20
  interruptionBudget:
    count: 1
  packages:
    place:
      version: 1.0.0
      configMap:
        apply.sh: echo "This node is number $SKYHOOK_NODE_ORDER of the rollout."
