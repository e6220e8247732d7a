resources: [deployment.yaml, service.yaml, disruption-budget.yaml, network-policy.yaml]
labels:
  # Not includeSelectors, which would also narrow the policy's callers to the replicas themselves.
  - pairs: {app.kubernetes.io/name: tensormill}
    includeTemplates: true
    fields:
      - {kind: Deployment, path: spec/selector/matchLabels, create: true}
      - {kind: Service, path: spec/selector, create: true}
