# No toleration: shared nodes.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: app, image: app, resources: {requests: {cpu: 500m}}}
---
# A toleration claims nodes of the team's own.
apiVersion: apps/v1
kind: Deployment
metadata: {name: notebooks}
spec:
  replicas: 3
  selector: {matchLabels: {app: notebooks}}
  template:
    metadata: {labels: {app: notebooks}}
    spec:
      schedulerName: bulkhead
      tolerations:
      - {key: company.com/team, value: datascience, effect: NoSchedule}
      containers:
      - {name: app, image: app, resources: {requests: {cpu: 500m}}}
---
# Admission sets the scheduler, so the toleration is enough.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledger}
spec:
  replicas: 2
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      tolerations:
      - {key: company.com/team, value: payments, effect: NoSchedule}
      containers:
      - {name: app, image: app, resources: {requests: {cpu: 500m}}}
---
# A second key makes another tenancy, which shares no node with the first.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledger-staging}
spec:
  replicas: 1
  selector: {matchLabels: {app: ledger-staging}}
  template:
    metadata: {labels: {app: ledger-staging}}
    spec:
      tolerations:
      - {key: company.com/team, value: payments, effect: NoSchedule}
      - {key: company.com/environment, value: staging, effect: NoSchedule}
      containers:
      - {name: app, image: app, resources: {requests: {cpu: 500m}}}
