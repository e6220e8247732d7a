apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tensormill}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tensormill}
