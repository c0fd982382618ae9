{{- if .Values.controller.enabled }}
# These start empty. The controller fills them, and needs no right to create any.
apiVersion: v1
kind: Secret
metadata: {name: bulkhead-webhook-certs, namespace: bulkhead-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: zz-bulkhead}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: bulkhead}
---
apiVersion: v1
kind: Service
metadata: {name: bulkhead-webhook, namespace: bulkhead-system}
spec:
  selector: {{ include "bulkhead.selector" "controller" }}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
{{- end }}
