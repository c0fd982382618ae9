apiVersion: bulkhead.dev/v1alpha1
kind: IsolationPolicy
metadata: {name: default}
spec:
  taints:
  - key: company.com/team
  - key: company.com/environment
    values: [staging]
  nodePools:
  - name: default
