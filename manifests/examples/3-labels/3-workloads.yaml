# Without Bulkhead this pod waits for ever: the label is set only after a node has booted.
apiVersion: apps/v1
kind: Deployment
metadata: {name: inference}
spec:
  selector: {matchLabels: {app: inference}}
  template:
    metadata: {labels: {app: inference}}
    spec:
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-A10G}
      containers:
      - {name: app, image: app, resources: {requests: {cpu: 500m}}}
