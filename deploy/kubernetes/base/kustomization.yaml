resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
labels: [{pairs: {app.kubernetes.io/name: tensormill}, includeSelectors: true}]
