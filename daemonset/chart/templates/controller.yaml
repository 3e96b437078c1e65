apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodewright-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodewright.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "nodewright.labels" "controller" | nindent 6 }}
  # Two replicas cannot share a node's port, and a cluster may have only one node.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {{- include "nodewright.labels" "controller" | nindent 8 }}
    spec:
      {{- include "nodewright.pod" . | nindent 6 }}
      serviceAccountName: nodewright-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.controller.nodeSelector | toJson }}
      tolerations:
        - {key: {{ regexFind "^[^=:]+" .Values.runtimeRequiredTaint | quote }}, operator: Exists}
        - {key: nodewright.nvidia.com, operator: Exists}
        - {key: skyhook.nvidia.com, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: nodewright.nvidia.com/disruption, operator: Exists, effect: NoSchedule}
        {{- range .Values.startupTaints }}{{ if not (contains "*" .) }}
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
            - {name: RUNTIME_REQUIRED_TAINT, value: {{ quote .Values.runtimeRequiredTaint }}}
            - {name: CORDON_POST_RUNTIME, value: {{ quote .Values.cordonPostRuntime }}}
            - {name: REAPPLY_ON_REBOOT, value: {{ quote .Values.reapplyOnReboot }}}
            - {name: IMAGE_PULL_SECRET, value: {{ quote .Values.imagePullSecret }}}
            - {name: STARTUP_TAINTS, value: {{ join "," .Values.startupTaints | quote }}}
            - {name: DISRUPTION_BACKOFF, value: {{ quote .Values.disruptionBackoff }}}
            - {name: RETIRE_POWER_OFF, value: {{ quote .Values.retire.powerOff }}}
            - {name: RETIRE_ON_NODE_DELETE, value: {{ quote .Values.retire.onNodeDelete }}}
          ports:
            - {name: health, containerPort: {{ .Values.controller.healthPort }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
