apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: tensormill}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tensormill}
  endpoints: [{port: metrics, interval: 15s}]
