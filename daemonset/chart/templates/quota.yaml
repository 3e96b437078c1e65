{{- if or .Values.criticalPodQuota (contains "-gke." .Capabilities.KubeVersion.Version) }}
apiVersion: v1
kind: ResourceQuota
metadata: {name: nodewright-critical-pods, namespace: {{ .Release.Namespace }}}
spec:
  # It is there to allow these pods, not to limit them.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
