# Simulated nodes, which KWOK keeps Ready.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {pool: shared, kubernetes.io/hostname: node-1}
  annotations: {kwok.x-k8s.io/node: fake}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {pool: shared, kubernetes.io/hostname: node-2}
  annotations: {kwok.x-k8s.io/node: fake}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-3
  labels: {pool: shared, kubernetes.io/hostname: node-3}
  annotations: {kwok.x-k8s.io/node: fake}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-4
  labels: {pool: shared, kubernetes.io/hostname: node-4}
  annotations: {kwok.x-k8s.io/node: fake}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-5
  labels: {pool: shared, kubernetes.io/hostname: node-5}
  annotations: {kwok.x-k8s.io/node: fake}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-6
  labels: {pool: shared, kubernetes.io/hostname: node-6}
  annotations: {kwok.x-k8s.io/node: fake}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
