# Only pods of this namespace that are labelled as callers can reach a replica.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: tensormill}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tensormill}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {tensormill/caller: "true"}}}]
      ports: [{port: grpc}]
