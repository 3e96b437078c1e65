image:
  # A released chart has its own. With a checkout: where you have pushed the image.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., which is pulled in place of the tag.
  digest: ""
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
# cannot tolerate a pattern, so put such keys in full under controller.tolerations. Default: files/startup-taints.txt.
startupTaints: null
# More of them, beside those.
extraStartupTaints: []

# Where packages and the agent's state are kept. It must last across reboots, and allow programs to run.
copyDirRoot: /var/lib/skyhook
agentLogRoot: /var/log/skyhook
# A registry's host to the URLs of its mirrors. containerd's own hosts.toml is read without this.
registryMirrors: {}
# How long after the reboot command a host may still be up before the attempt has failed.
rebootTimeout: 10m
# How long a node waits after its first rolled-back disruption. It doubles with each further one, up to an hour.
disruptionBackoff: 2m
# The server that answers holdWhile queries, as http://host:port[/prefix]. The controller is on the host's network and
# uses the host's DNS, so give a Service's cluster IP and not its name.
prometheusUrl: ""

retire:
  # Power a retired node's host off.
  powerOff: false
  # Make `kubectl delete node` retire the node, through a finalizer on every Node.
  onNodeDelete: false

crds:
  # Turning this off later deletes none.
  install: true

# Add the ResourceQuota without which some clusters refuse the system priority classes. GKE gets it in any case.
criticalPodQuota: false

agent:
  nodeSelector: {}
  priorityClassName: system-node-critical
  podAnnotations: {}
  # On the host's loopback address.
  healthPort: 9741
  # For example HTTPS_PROXY and NO_PROXY, for registries.
  env: []
  # Steps run in cgroups of their own, and do not count against these.
  resources:
    requests: {cpu: 10m, memory: 32Mi}

controller:
  # They spread over nodes where they can, and share one where they must.
  replicas: 2
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  # On the host's loopback address. Metrics have the same port.
  healthPort: 9742
  resources:
    requests: {cpu: 50m, memory: 128Mi}

metrics:
  # Serve metrics on the node's own address too, without authentication, and add the Service nodewright-metrics.
  expose: false
  # For the Prometheus operator. It turns `expose` on.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # files/alerts.yaml as a PrometheusRule.
  alerts:
    enabled: false
    labels: {}
  # files/dashboard.json as a ConfigMap, for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
