# For clusters with the Prometheus Operator.
resources: [../base, service-monitor.yaml]
patches:
  - target: {kind: NetworkPolicy}
    patch: |
      - op: add
        path: /spec/ingress/-
        value:
          from: [{namespaceSelector: {}, podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}}]
          ports: [{port: metrics}]
