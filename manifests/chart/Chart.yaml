apiVersion: v2
name: bulkhead
description: One node pool for any number of tenants, expected labels for Karpenter, and cloud tags that follow pods
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy, and the node's name in a pod's token.
kubeVersion: ">=1.30.0-0"
keywords: [karpenter, scheduler, isolation, multi-tenancy]
