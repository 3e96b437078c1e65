# Cordons and reboots a node on which node-problem-detector has seen a deadlock. See docs/health.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-quarantine
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  quarantine:
    limit: {percent: 10}
    rules:
      - name: deadlock
        nodeCondition: {type: KernelDeadlock, status: "True"}
        for: 2m
        cordon: true
        interrupt:
          type: reboot
