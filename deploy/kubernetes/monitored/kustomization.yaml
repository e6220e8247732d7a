# For clusters with the Prometheus Operator.
resources: [../base, service-monitor.yaml]
