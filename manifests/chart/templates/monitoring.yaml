{{- if .Values.monitoring.enabled }}
{{- range $name, $port := dict "controller" "metrics" "scheduler" "https" "labeler" "metrics" }}
{{- if (get $.Values $name).enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: bulkhead-{{ $name }}-metrics
  namespace: bulkhead-system
  labels: {{ include "bulkhead.selector" $name }}
spec:
  clusterIP: None
  selector: {{ include "bulkhead.selector" $name }}
  ports: [{name: {{ $port }}, port: 8080, targetPort: {{ $port }}}]
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: bulkhead, namespace: bulkhead-system, labels: {{ toJson .Values.monitoring.labels }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: bulkhead}
  endpoints:
  - port: metrics
  # The scheduler makes its own certificate, and is sent no credentials.
  - {port: https, scheme: https, tlsConfig: {insecureSkipVerify: true}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: bulkhead, namespace: bulkhead-system, labels: {{ toJson .Values.monitoring.labels }}}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bulkhead-dashboard, namespace: bulkhead-system, labels: {grafana_dashboard: "1"}}
data:
  bulkhead.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
