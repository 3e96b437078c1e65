# See host-scripts/kernel-modules/README.md.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: example-kernel-modules
spec:
  nodeSelectors:
    matchLabels:
      example.com/pool: workers
  packages:
    modules:
      builtin: kernel-modules
      version: 1.0.0
      uninstall:
        enabled: true
      interrupt:
        type: reboot
      configInterrupts:
        "*":
          type: reboot
      configMap:
        load: |
          br_netfilter
          nf_conntrack hashsize=262144
        blacklist: |
          nouveau
