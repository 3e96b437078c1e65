{{- define "nodewright.labels" -}}
app.kubernetes.io/name: nodewright
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the chart's context and the component's name. */}}
{{- define "nodewright.podMetadata" -}}
labels: {{- include "nodewright.labels" (last .) | nindent 2 }}
{{- with (get (first .).Values (last .)).podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* What both pods need to start on a node that has no pod network yet. */}}
{{- define "nodewright.pod" -}}
{{- if eq (int .Values.agent.healthPort) (int .Values.controller.healthPort) }}
{{- fail "agent.healthPort and controller.healthPort must differ: both are ports of the host" }}
{{- end -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the chart's context and the component's name. Ends in the container's first variables. */}}
{{- define "nodewright.container" -}}
{{- $root := first . }}{{ $component := last . }}{{ $values := get $root.Values $component -}}
name: {{ $component }}
image: "{{ required "set image.repository" $root.Values.image.repository }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}{{ with $root.Values.image.digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [/nodewright-{{ $component }}]
resources: {{ toJson $values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
livenessProbe:
  httpGet: {host: 127.0.0.1, port: {{ $values.healthPort }}, path: /healthz}
  timeoutSeconds: 5
  failureThreshold: 6
startupProbe:
  httpGet: {host: 127.0.0.1, port: {{ $values.healthPort }}, path: /readyz}
  periodSeconds: 1
  failureThreshold: 600
env:
  - {name: HEALTH_ADDRESS, value: "127.0.0.1:{{ $values.healthPort }}"}
{{- with $root.Values.apiServer }}{{ if .host }}
  - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .host }}}
  - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .port }}}
{{- end }}{{ end }}
{{- end }}
