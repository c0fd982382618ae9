{{- if ne .Release.Namespace "bulkhead-system" }}
{{- fail (printf "Bulkhead runs in the namespace bulkhead-system, not %s: pass --namespace=bulkhead-system" .Release.Namespace) }}
{{- end }}
{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: bulkhead-system
  # The labeler has the node's network and reads the node's files.
  labels: {pod-security.kubernetes.io/enforce: privileged}
{{- end }}
