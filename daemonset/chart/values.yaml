image:
  # Required: where you have pushed the image.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Secrets with which the kubelet pulls this image.
  pullSecrets: []

# The API server's own address, for clusters where Service addresses do not work until a node is released.
apiServer:
  host: ""
  port: 443

# The gate, as key[=value]:Effect.
runtimeRequiredTaint: nodewright.nvidia.com=runtime-required:NoSchedule
# Hand every node off: cordon it in the write that removes the gate.
cordonPostRuntime: false
# Run packages again after every reboot, for hosts that do not keep /etc.
reapplyOnReboot: false
# Secrets in the release's namespace with which agents pull packages, separated by commas.
imagePullSecret: ""
# Taint keys that every resource, and the controller's pod, tolerate on a gated node. `*` matches anything; a pod
# cannot tolerate a pattern, so put such keys in full under controller.tolerations.
startupTaints:
  - node.kubernetes.io/not-ready
  - node.kubernetes.io/network-unavailable
  - node.cloudprovider.kubernetes.io/uninitialized
  - node.cluster.x-k8s.io/uninitialized
  - karpenter.sh/unregistered
  - startup-taint.cluster-autoscaler.kubernetes.io/*
  - ignore-taint.cluster-autoscaler.kubernetes.io/*
  - readiness.k8s.io/*
  - node.cilium.io/agent-not-ready
  - ebs.csi.aws.com/agent-not-ready
  - efs.csi.aws.com/agent-not-ready
  - "*/agent-not-ready"
  - cni.istio.io/not-ready

# Where packages and the agent's state are kept. It must last across reboots, and allow programs to run.
copyDirRoot: /var/lib/skyhook
agentLogRoot: /var/log/skyhook
# A registry's host to the URLs of its mirrors. containerd's own hosts.toml is read without this.
registryMirrors: {}
# How long after the reboot command a host may still be up before the attempt has failed.
rebootTimeout: 10m
# How long a node waits after its first rolled-back disruption. It doubles with each further one, up to an hour.
disruptionBackoff: 2m

retire:
  # Power a retired node's host off.
  powerOff: false
  # Make `kubectl delete node` retire the node, through a finalizer on every Node.
  onNodeDelete: false

agent:
  nodeSelector: {}
  # On the host's loopback address.
  healthPort: 9741
  # For example HTTPS_PROXY and NO_PROXY, for registries.
  env: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}

controller:
  replicas: 1
  nodeSelector: {}
  tolerations: []
  healthPort: 9742
  resources:
    requests: {cpu: 50m, memory: 128Mi}
