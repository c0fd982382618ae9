{{- /* These are templates because Helm never upgrades crds/. They are kept because deleting one deletes its policies. */}}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{ $.Files.Get $path | replace "\n  annotations:\n" "\n  annotations:\n    helm.sh/resource-policy: keep\n" }}
{{- end }}
