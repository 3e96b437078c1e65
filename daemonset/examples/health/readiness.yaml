# Keeps new pods off a node whenever its scratch disk is not mounted. See docs/health.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-readiness
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  drift:
    interval: 5s
  quarantine:
    rules:
      - name: scratch
        package: scratch
        taints:
          - {key: example.com/no-scratch, effect: NoSchedule}
  packages:
    scratch:
      version: 1.0.0
      configMap:
        apply_check.sh: mountpoint /scratch
