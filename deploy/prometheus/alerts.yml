groups:
  - name: tensormill
    rules:
      - alert: TensormillDown
        expr: up{job="tensormill"} == 0
        for: 1m
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: TensormillSlow
        expr: >
          histogram_quantile(0.99, sum by (instance, op, le)
            (rate(tensormill_request_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        annotations: {summary: "One {{ $labels.op }} request in 100 takes over 0.1 s."}
      # Callers' own mistakes and cancellations are left out.
      - alert: TensormillErrors
        expr: >
          sum by (instance)
            (rate(tensormill_requests_total{status=~"INTERNAL|UNKNOWN|UNAVAILABLE|DATA_LOSS"}[5m]))
          / sum by (instance) (rate(tensormill_requests_total[5m])) > 0.01
        for: 5m
        annotations: {summary: Over 1% of requests fail.}
      - alert: TensormillOverloaded
        expr: >
          sum by (instance)
            (rate(tensormill_requests_total{status=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
          / sum by (instance) (rate(tensormill_requests_total[5m])) > 0.05
        for: 5m
        annotations: {summary: Over 5% of requests are refused or too late.}
      - alert: TensormillGpuLost
        expr: tensormill_device_up == 0
        annotations: {summary: "{{ $labels.device }} has left service until a restart."}
      - alert: TensormillCpuFallback
        expr: increase(tensormill_fallbacks_total[10m]) > 0
        annotations: {summary: "Requests ran again on the CPU: {{ $labels.reason }}."}
      - alert: TensormillStateNotSaved
        expr: tensormill_store_failing == 1
        for: 1m
        annotations: {summary: "Resident tensors cannot be saved; the server's log says why."}
