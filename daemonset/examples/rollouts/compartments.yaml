# Labelled nodes go one by one, and the rest in batches of 1, 2, 4 and so on. See docs/rollouts.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-compartments
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  deploymentPolicy: example-compartments
  packages:
    iommu:
      builtin: kernel-cmdline
      version: 1.0.0
      interrupt:
        type: reboot
      configMap:
        arguments: iommu=pt
---
apiVersion: nodewright.nvidia.com/v1alpha1
kind: DeploymentPolicy
metadata:
  name: example-compartments
spec:
  default:
    budget: {percent: 25}
    strategy:
      exponential: {initialBatch: 1, growthFactor: 2, batchThreshold: 90, failureThreshold: 2}
  compartments:
    - name: critical
      selector:
        matchLabels:
          example.com/tier: critical
      budget: {count: 1}
      strategy:
        fixed: {initialBatch: 1, failureThreshold: 1, safetyLimit: 100}
