{{- $labels := include "nodewright.labels" "metrics" | fromYaml }}
{{- with .Values.metrics }}
{{- if or .expose .serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata: {name: nodewright-metrics, namespace: {{ $.Release.Namespace }}, labels: {{ toJson $labels }}}
spec:
  clusterIP: None
  selector: {{- include "nodewright.labels" "controller" | nindent 4 }}
  ports:
    - {name: metrics, port: {{ $.Values.controller.healthPort }}}
{{- end }}
{{- with .serviceMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: nodewright, namespace: {{ $.Release.Namespace }}, labels: {{ merge (dict) .labels $labels | toJson }}}
spec:
  selector: {matchLabels: {{ toJson $labels }}}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      # Replicas on one node have one address, and without this label they are one target.
      relabelings:
        - {action: labeldrop, regex: pod}
{{- end }}{{ end }}
{{- with .alerts }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: nodewright, namespace: {{ $.Release.Namespace }}, labels: {{ merge (dict) .labels $labels | toJson }}}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}{{ end }}
{{- with .dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nodewright-dashboard, namespace: {{ $.Release.Namespace }}, labels: {{ merge (dict) .labels $labels | toJson }}}
data:
  nodewright.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}{{ end }}
{{- end }}
