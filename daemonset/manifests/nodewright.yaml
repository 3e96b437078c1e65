# Generated from the chart by `UPDATE=1 integration/lab test plain_manifests`.
---
# Source: nodewright/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodewright-agent, namespace: nodewright}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodewright-controller, namespace: nodewright}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodewright-agent}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # The health check reads the kubelet's heartbeat in kube-node-lease.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodewright-controller}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  # patch gives notice; delete is for drainConfig.disableEviction.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Tells upstream's operator from a tenant's pod that looks like it.
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com], resources: [nodewrights, skyhooks], verbs: [list, watch, patch]}
  - {apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com], resources: [nodewrights/status, skyhooks/status], verbs: [update]}
  - {apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com], resources: [deploymentpolicies], verbs: [list, watch]}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodewright-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodewright-agent}
subjects:
  - {kind: ServiceAccount, name: nodewright-agent, namespace: nodewright}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodewright-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodewright-controller}
subjects:
  - {kind: ServiceAccount, name: nodewright-controller, namespace: nodewright}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodewright-agent, namespace: nodewright}
rules:
  # The admission policy narrows the writes to the agent's own report.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get]}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodewright-controller, namespace: nodewright}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodewright.leader], verbs: [patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [list, watch]}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodewright-agent
  namespace: nodewright
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodewright-agent}
subjects:
  - {kind: ServiceAccount, name: nodewright-agent, namespace: nodewright}
---
# Source: nodewright/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodewright-controller
  namespace: nodewright
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodewright-controller}
subjects:
  - {kind: ServiceAccount, name: nodewright-controller, namespace: nodewright}
---
# Source: nodewright/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodewright-agent
  namespace: nodewright
  labels:
    app.kubernetes.io/name: nodewright
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodewright
      app.kubernetes.io/component: agent
  # Steps outlive the agent, and no workload depends on it.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 50%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodewright
        app.kubernetes.io/component: agent
    spec:
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      hostPID: true
      serviceAccountName: nodewright-agent
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "registry.invalid/nodewright:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/nodewright-agent]
          resources: {"requests":{"cpu":"10m","memory":"32Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9741, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 9741, path: /readyz}
            periodSeconds: 1
            failureThreshold: 600
          env:
            - {name: HEALTH_ADDRESS, value: "127.0.0.1:9741"}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: COPY_DIR_ROOT, value: "/var/lib/skyhook"}
            - {name: AGENT_LOG_ROOT, value: "/var/log/skyhook"}
            - {name: REBOOT_TIMEOUT, value: "10m"}
            - {name: REGISTRY_MIRRORS, value: "{}"}
          securityContext:
            privileged: true
---
# Source: nodewright/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodewright-controller
  namespace: nodewright
  labels:
    app.kubernetes.io/name: nodewright
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  selector: {"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/name":"nodewright"}}
  # A new replica takes the node that an old one has left.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodewright
        app.kubernetes.io/component: controller
    spec:
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      serviceAccountName: nodewright-controller
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      # Only preferences, and no port is declared, because a cluster may have one node. Anti-affinity counts a pod that
      # is terminating, so an evicted replica avoids its node; spreading does not, and decides when each node has one.
      affinity:
        # Its token is root on every node, so it keeps away from where tenants run.
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 50, preference: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}}
            - {weight: 50, preference: {matchExpressions: [{key: kubernetes.azure.com/mode, operator: In, values: [system]}]}}
            - {weight: 50, preference: {matchExpressions: [{key: node-role.kubernetes.io/infra, operator: Exists}]}}
            - {weight: 50, preference: {matchExpressions: [{key: node-role.kubernetes.io/system, operator: Exists}]}}
            - weight: 100
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
                  - {key: nvidia.com/gpu.count, operator: DoesNotExist}
                  - {key: feature.node.kubernetes.io/pci-10de.present, operator: DoesNotExist}
                  - {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}
                  - {key: k8s.amazonaws.com/accelerator, operator: DoesNotExist}
                  - {key: karpenter.k8s.aws/instance-gpu-count, operator: DoesNotExist}
                  - {key: kubernetes.azure.com/accelerator, operator: DoesNotExist}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/name":"nodewright"}}}
      topologySpreadConstraints:
        - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/name":"nodewright"}}}
      tolerations:
        - {key: "nodewright.nvidia.com", operator: Exists}
        - {key: nodewright.nvidia.com, operator: Exists}
        - {key: skyhook.nvidia.com, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: nodewright.nvidia.com/disruption, operator: Exists, effect: NoSchedule}
        - {key: "node.kubernetes.io/not-ready", operator: Exists}
        - {key: "node.kubernetes.io/network-unavailable", operator: Exists}
        - {key: "node.cloudprovider.kubernetes.io/uninitialized", operator: Exists}
        - {key: "node.cluster.x-k8s.io/uninitialized", operator: Exists}
        - {key: "karpenter.sh/unregistered", operator: Exists}
        - {key: "node.cilium.io/agent-not-ready", operator: Exists}
        - {key: "ebs.csi.aws.com/agent-not-ready", operator: Exists}
        - {key: "efs.csi.aws.com/agent-not-ready", operator: Exists}
        - {key: "cni.istio.io/not-ready", operator: Exists}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "registry.invalid/nodewright:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/nodewright-controller]
          resources: {"requests":{"cpu":"50m","memory":"128Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9742, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 9742, path: /readyz}
            periodSeconds: 1
            failureThreshold: 600
          env:
            - {name: HEALTH_ADDRESS, value: "127.0.0.1:9742"}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: PROMETHEUS_URL, value: ""}
            - {name: RUNTIME_REQUIRED_TAINT, value: "nodewright.nvidia.com=runtime-required:NoSchedule"}
            - {name: CORDON_POST_RUNTIME, value: "false"}
            - {name: REAPPLY_ON_REBOOT, value: "false"}
            - {name: IMAGE_PULL_SECRET, value: ""}
            - {name: STARTUP_TAINTS, value: "node.kubernetes.io/not-ready,node.kubernetes.io/network-unavailable,node.cloudprovider.kubernetes.io/uninitialized,node.cluster.x-k8s.io/uninitialized,karpenter.sh/unregistered,startup-taint.cluster-autoscaler.kubernetes.io/*,ignore-taint.cluster-autoscaler.kubernetes.io/*,readiness.k8s.io/*,node.cilium.io/agent-not-ready,ebs.csi.aws.com/agent-not-ready,efs.csi.aws.com/agent-not-ready,*/agent-not-ready,cni.istio.io/not-ready"}
            - {name: DISRUPTION_BACKOFF, value: "2m"}
            - {name: RETIRE_POWER_OFF, value: "false"}
            - {name: RETIRE_ON_NODE_DELETE, value: "false"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Source: nodewright/templates/policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: nodewright-agent}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:nodewright:nodewright-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: report
      expression: "(variables.node.matches('^(grant|report|nodewright)[.]') ? 'report.' : '') + variables.node"
  validations:
    - expression: variables.node != '' && object.metadata.name == variables.report
      message: an agent may write only its own node's report
      reason: Forbidden
---
# Source: nodewright/templates/policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: nodewright-warnings}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com]
        apiVersions: ["*"]
        resources: [nodewrights, skyhooks]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: edited
      expression: oldObject == null || oldObject.spec != object.spec
  validations:
    - expression: >-
        !object.spec.cordon || size(object.spec.nodeSelectors.?matchLabels.orValue({})) > 0 ||
        size(object.spec.nodeSelectors.?matchExpressions.orValue([])) > 0
      message: "cordon: true with no nodeSelectors cordons every node of the cluster"
    - expression: "!object.spec.runtimeRequired || object.spec.sequencing != 'all'"
      message: "sequencing: all with runtimeRequired lets one failing node keep later resources, and so the gate, from every other"
    - expression: >-
        object.spec.packages.all(key, has(object.spec.packages[key].image) || has(object.spec.packages[key].builtin) ||
        !has(object.spec.packages[key].configMap) || object.spec.packages[key].configMap.exists(name, name.endsWith('.sh')))
      message: "a package with neither image nor builtin runs scripts such as apply.sh, and its configMap has none"
    - expression: object.spec.packages.all(key, !has(object.spec.packages[key].agentImageOverride))
      message: "agentImageOverride has no effect: packages run on the host, without an agent image of their own"
---
# Source: nodewright/templates/policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: nodewright-agent}
spec:
  policyName: nodewright-agent
  validationActions: [Deny]
---
# Source: nodewright/templates/policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: nodewright-warnings}
spec:
  policyName: nodewright-warnings
  validationActions: [Warn]
