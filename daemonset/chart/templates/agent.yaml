apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodewright-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodewright.labels" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nodewright.labels" "agent" | nindent 6 }}
  # Steps outlive the agent, and no workload depends on it.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 50%}
  template:
    metadata:
      {{- include "nodewright.podMetadata" (list . "agent") | nindent 6 }}
    spec:
      {{- include "nodewright.pod" . | nindent 6 }}
      hostPID: true
      serviceAccountName: nodewright-agent
      priorityClassName: {{ quote .Values.agent.priorityClassName }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.agent.nodeSelector | toJson }}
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
        - {{ include "nodewright.container" (list . "agent") | indent 10 | trim }}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: COPY_DIR_ROOT, value: {{ quote .Values.copyDirRoot }}}
            - {name: AGENT_LOG_ROOT, value: {{ quote .Values.agentLogRoot }}}
            - {name: REBOOT_TIMEOUT, value: {{ quote .Values.rebootTimeout }}}
            - {name: REGISTRY_MIRRORS, value: {{ toJson .Values.registryMirrors | quote }}}
            {{- range .Values.agent.env }}
            - {{ toJson . }}
            {{- end }}
          securityContext:
            privileged: true
