rule_files: [alerts.yml]
tests:
  - name: a healthy server whose callers make mistakes
    interval: 1m
    input_series:
      - {series: 'up{job="tensormill"}', values: 1x20}
      - {series: 'tensormill_requests_total{status="OK"}', values: 0+1000x20}
      - {series: 'tensormill_requests_total{status="INVALID_ARGUMENT"}', values: 0+500x20}
      - {series: 'tensormill_requests_total{status="RESOURCE_EXHAUSTED"}', values: 0+10x20}
      - {series: 'tensormill_request_duration_seconds_bucket{op="map", le="0.1"}', values: 0+999x20}
      - {series: 'tensormill_request_duration_seconds_bucket{op="map", le="1"}', values: 0+1000x20}
      - {series: 'tensormill_request_duration_seconds_bucket{op="map", le="+Inf"}', values: 0+1000x20}
      - {series: 'tensormill_device_up{device="hip:0"}', values: 1x20}
      - {series: 'tensormill_fallbacks_total{reason="out_of_memory"}', values: 3x20}
      - {series: tensormill_store_failing, values: 0x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: everything goes wrong
    interval: 1m
    input_series:
      - {series: 'up{job="tensormill", instance="a"}', values: 0x20}
      - {series: 'tensormill_requests_total{status="OK"}', values: 0+900x20}
      - {series: 'tensormill_requests_total{status="UNAVAILABLE"}', values: 0+20x20}
      - {series: 'tensormill_requests_total{status="RESOURCE_EXHAUSTED"}', values: 0+80x20}
      - {series: 'tensormill_request_duration_seconds_bucket{op="map", le="0.1"}', values: 0+950x20}
      - {series: 'tensormill_request_duration_seconds_bucket{op="map", le="1"}', values: 0+1000x20}
      - {series: 'tensormill_request_duration_seconds_bucket{op="map", le="+Inf"}', values: 0+1000x20}
      - {series: 'tensormill_device_up{device="hip:0"}', values: 1x15 0x4}
      - {series: 'tensormill_fallbacks_total{reason="device_lost"}', values: 0x15 1x4}
      - {series: tensormill_store_failing, values: 0x15 1x4}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TensormillDown"}', value: 1}
          - {labels: '{alertname="TensormillSlow"}', value: 1}
          - {labels: '{alertname="TensormillErrors"}', value: 1}
          - {labels: '{alertname="TensormillOverloaded"}', value: 1}
          - {labels: '{alertname="TensormillGpuLost"}', value: 1}
          - {labels: '{alertname="TensormillCpuFallback"}', value: 1}
          - {labels: '{alertname="TensormillStateNotSaved"}', value: 1}
