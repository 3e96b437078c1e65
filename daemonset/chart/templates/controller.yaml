{{- $startupTaints := .Values.startupTaints }}
{{- if kindIs "invalid" $startupTaints }}
{{- $startupTaints = .Files.Get "files/startup-taints.txt" | trim | splitList "\n" }}
{{- end }}
{{- $startupTaints = concat $startupTaints .Values.extraStartupTaints }}
{{- $selector := dict "matchLabels" (include "nodewright.labels" "controller" | fromYaml) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodewright-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodewright.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector: {{ toJson $selector }}
  # A new replica takes the node that an old one has left.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      {{- include "nodewright.podMetadata" (list . "controller") | nindent 6 }}
    spec:
      {{- include "nodewright.pod" . | nindent 6 }}
      serviceAccountName: nodewright-controller
      priorityClassName: {{ quote .Values.controller.priorityClassName }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.controller.nodeSelector | toJson }}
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
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {{ toJson $selector }}}
      topologySpreadConstraints:
        - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {{ toJson $selector }}}
      tolerations:
        - {key: {{ regexFind "^[^=:]+" .Values.runtimeRequiredTaint | quote }}, operator: Exists}
        - {key: nodewright.nvidia.com, operator: Exists}
        - {key: skyhook.nvidia.com, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: nodewright.nvidia.com/disruption, operator: Exists, effect: NoSchedule}
        {{- range $startupTaints }}{{ if not (contains "*" .) }}
        - {key: {{ quote . }}, operator: Exists}
        {{- end }}{{ end }}
        {{- range .Values.controller.tolerations }}
        - {{ toJson . }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - {{ include "nodewright.container" (list . "controller") | indent 10 | trim }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: PROMETHEUS_URL, value: {{ quote .Values.prometheusUrl }}}
            - {name: RUNTIME_REQUIRED_TAINT, value: {{ quote .Values.runtimeRequiredTaint }}}
            - {name: CORDON_POST_RUNTIME, value: {{ quote .Values.cordonPostRuntime }}}
            - {name: REAPPLY_ON_REBOOT, value: {{ quote .Values.reapplyOnReboot }}}
            - {name: IMAGE_PULL_SECRET, value: {{ quote .Values.imagePullSecret }}}
            - {name: STARTUP_TAINTS, value: {{ join "," $startupTaints | quote }}}
            - {name: DISRUPTION_BACKOFF, value: {{ quote .Values.disruptionBackoff }}}
            - {name: RETIRE_POWER_OFF, value: {{ quote .Values.retire.powerOff }}}
            - {name: RETIRE_ON_NODE_DELETE, value: {{ quote .Values.retire.onNodeDelete }}}
            {{- if or .Values.metrics.expose .Values.metrics.serviceMonitor.enabled }}
            - {name: METRICS_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
