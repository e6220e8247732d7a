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
      - {series: 'tensormill_gpu_set_aside{device="hip:0"}', values: 0x20}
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
      - {series: 'tensormill_gpu_set_aside{device="hip:1"}', values: 1x20}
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
          - {labels: '{alertname="TensormillGpuSetAside"}', value: 1}
          - {labels: '{alertname="TensormillCpuFallback"}', value: 1}
          - {labels: '{alertname="TensormillStateNotSaved"}', value: 1}

  - name: networks that load slowly, lose a worker twice, take 0.2 s or are idle are healthy
    interval: 1m
    input_series:
      - {series: 'tensormill_network_up{network="a"}', values: 1x30}
      - {series: 'tensormill_network_device{network="a", device="migraphx"}', values: 0x10 1x19}
      - {series: 'tensormill_network_device{network="a", device="cpu"}', values: 1x10 0x19}
      - {series: 'tensormill_network_restarts_total{network="a", reason="died"}', values: 7x20 9x9}
      - {series: 'tensormill_network_batch_size_count{network="a"}', values: 0+100x30}
      - {series: 'tensormill_network_batch_size_sum{network="a"}', values: 0+800x30}
      - {series: 'tensormill_network_duration_seconds_bucket{network="a", le="0.1"}', values: 0x30}
      - {series: 'tensormill_network_duration_seconds_bucket{network="a", le="0.2"}', values: 0+100x30}
      - {series: 'tensormill_network_duration_seconds_bucket{network="a", le="+Inf"}', values: 0+100x30}
      - {series: 'tensormill_network_batch_size_count{network="idle"}', values: 5x30}
      - {series: 'tensormill_network_batch_size_sum{network="idle"}', values: 80x30}
      - {series: 'tensormill_network_duration_seconds_bucket{network="idle", le="10"}', values: 5x30}
      - {series: 'tensormill_network_duration_seconds_bucket{network="idle", le="+Inf"}', values: 5x30}
      - {series: 'tensormill_request_duration_seconds_bucket{op="a", le="0.1"}', values: 0x30}
      - {series: 'tensormill_request_duration_seconds_bucket{op="a", le="0.25"}', values: 0+800x30}
      - {series: 'tensormill_request_duration_seconds_bucket{op="a", le="+Inf"}', values: 0+800x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: []}
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a network's time excuses neither longer requests nor another server's
    interval: 1m
    input_series:
      - {series: 'tensormill_network_duration_seconds_bucket{instance="a", le="0.2"}', values: 0+100x20}
      - {series: 'tensormill_network_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+100x20}
      - {series: 'tensormill_network_duration_seconds_bucket{instance="b", le="0.2"}', values: 100x20}
      - {series: 'tensormill_network_duration_seconds_bucket{instance="b", le="+Inf"}', values: 100x20}
      - {series: 'tensormill_request_duration_seconds_bucket{instance="a", le="1"}', values: 0+100x20}
      - {series: 'tensormill_request_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+100x20}
      - {series: 'tensormill_request_duration_seconds_bucket{instance="b", le="0.25"}', values: 0+100x20}
      - {series: 'tensormill_request_duration_seconds_bucket{instance="b", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TensormillSlow", instance="a"}', value: 1}
          - {labels: '{alertname="TensormillSlow", instance="b"}', value: 1}

  - name: each network's fault gives one alert, which names it
    interval: 1m
    input_series:
      - {series: 'tensormill_network_up{network="broken"}', values: 0x20}
      - {series: 'tensormill_network_device{network="broken", device="vulkan"}', values: 0x20}
      - {series: 'tensormill_network_up{network="moved"}', values: 1x20}
      - {series: 'tensormill_network_device{network="moved", device="vulkan"}', values: 0x20}
      - {series: 'tensormill_network_restarts_total{network="frail", reason="died"}', values: 0x15 2x4}
      - {series: 'tensormill_network_restarts_total{network="frail", reason="hung"}', values: 0x15 1x4}
      - {series: 'tensormill_network_duration_seconds_bucket{network="slow", le="0.5"}', values: 0+95x20}
      - {series: 'tensormill_network_duration_seconds_bucket{network="slow", le="1"}', values: 0+100x20}
      - {series: 'tensormill_network_duration_seconds_bucket{network="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'tensormill_network_batch_size_count{network="busy"}', values: 0+100x20}
      - {series: 'tensormill_network_batch_size_sum{network="busy"}', values: 0+1500x20}
    promql_expr_test:
      - expr: count by (alertname, network) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TensormillNetworkDown", network="broken"}', value: 1}
          - {labels: '{alertname="TensormillNetworkOffGpu", network="moved"}', value: 1}
          - {labels: '{alertname="TensormillNetworkRestarting", network="frail"}', value: 1}
          - {labels: '{alertname="TensormillNetworkSlow", network="slow"}', value: 1}
          - {labels: '{alertname="TensormillNetworkBacklog", network="busy"}', value: 1}

  - name: a file is broken, on one server only briefly
    interval: 1m
    input_series:
      - {series: 'tensormill_broken_model_files{instance="a"}', values: 0x9 2x10}
      - {series: 'tensormill_broken_model_files{instance="b"}', values: 0x17 1x2}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="TensormillModelFileBroken", instance="a"}', value: 1}]
