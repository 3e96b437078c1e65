apiVersion: v1
kind: Namespace
metadata:
  name: nodewright
  labels:
    # The agent is privileged, and both programs use the host's network.
    pod-security.kubernetes.io/enforce: privileged
