{{- /* A template, not crds/, so that `helm upgrade` updates them. */ -}}
{{ .Files.Get "files/crds.yaml" }}
