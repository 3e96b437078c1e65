{{- /* A template, not crds/, so that `helm upgrade` updates them. */ -}}
{{- if .Values.crds.install }}
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
