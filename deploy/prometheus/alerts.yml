groups:
  - name: tensormill
    rules:
      - alert: TensormillDown
        expr: up{job="tensormill"} == 0
        for: 1m
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      # A request with a network may wait for one run, and then takes one. That is left out.
      - alert: TensormillSlow
        expr: >
          histogram_quantile(0.99, sum by (instance, op, le)
            (rate(tensormill_request_duration_seconds_bucket[5m]))) > 0.1
          unless histogram_quantile(0.99, sum by (instance, op, le)
            (rate(tensormill_request_duration_seconds_bucket[5m])))
          <= on (instance) group_left () 0.1 + 2 * max by (instance)
            (histogram_quantile(0.99, rate(tensormill_network_duration_seconds_bucket[5m])))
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
      - alert: TensormillGpuSetAside
        expr: tensormill_gpu_set_aside == 1
        annotations:
          summary: "{{ $labels.device }} made the server crash; its log says how to bring it back."
      - alert: TensormillCpuFallback
        expr: increase(tensormill_fallbacks_total[10m]) > 0
        annotations: {summary: "Requests ran again on the CPU: {{ $labels.reason }}."}
      - alert: TensormillStateNotSaved
        expr: tensormill_store_failing == 1
        for: 1m
        annotations: {summary: "Resident tensors cannot be saved; the server's log says why."}

  - name: tensormill-networks
    rules:
      - alert: TensormillNetworkDown
        expr: tensormill_network_up == 0
        for: 1m
        annotations: {summary: "{{ $labels.network }} cannot answer; the server's log says why."}
      # The old version may serve on, but a broken pipeline would stop the next start.
      - alert: TensormillModelFileBroken
        expr: tensormill_broken_model_files > 0
        for: 5m
        annotations: {summary: "A file in --models cannot be loaded; the server's log says why."}
      # A worker that is lost once is replaced at once, and needs nobody's help.
      - alert: TensormillNetworkRestarting
        expr: >
          sum by (instance, network, device) (increase(tensormill_network_restarts_total[15m])) >= 3
        annotations: {summary: "{{ $labels.network }} keeps losing its worker on {{ $labels.device }}."}
      # A GPU may take minutes to compile a network, and is given 15.
      - alert: TensormillNetworkOffGpu
        expr: >
          tensormill_network_device{device!="cpu"} == 0
          and on (instance, network) tensormill_network_up == 1
        for: 15m
        annotations: {summary: "{{ $labels.network }} runs on the CPU, and not on {{ $labels.device }}."}
      - alert: TensormillNetworkSlow
        expr: >
          histogram_quantile(0.99, sum by (instance, network, device, le)
            (rate(tensormill_network_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        annotations:
          summary: "One run in 100 of {{ $labels.network }} on {{ $labels.device }} takes over 0.5 s."
      # Only calls that had to wait are joined, and by default a batch is full at 16.
      - alert: TensormillNetworkBacklog
        expr: >
          sum by (instance, network) (rate(tensormill_network_batch_size_sum[5m]))
          / sum by (instance, network) (rate(tensormill_network_batch_size_count[5m])) > 12
        for: 10m
        annotations: {summary: "Each run of {{ $labels.network }} finds over 12 calls waiting."}
