# See host-scripts/reboot-required/README.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-reboot-required
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  windows:
    - {days: [Sat, Sun], start: "21:00", end: "05:00", timeZone: Europe/Berlin}
  packages:
    os-reboots:
      builtin: reboot-required
      version: 1.0.0
