rule_files: [alerts.yml]
tests:
  - name: the server stops
    interval: 1m
    input_series:
      - {series: 'up{job="tensormill-detector"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: DetectorDown}
      - eval_time: 5m
        alertname: DetectorDown
        exp_alerts:
          - exp_labels: {job: tensormill-detector}
            exp_annotations: {summary: "Tensormill does not answer, so Frigate detects nothing."}

  - name: one of two detectors restarts and later leaves, and none ever reaches another server
    interval: 1m
    input_series:
      - {series: 'tensormill_detector_connections{instance="a", state="ready"}', values: 2x4 1 2x4 3 2x8 1x9}
      - {series: 'tensormill_detector_connections{instance="b", state="ready"}', values: 0x8 1x21}
    alert_rule_test:
      - eval_time: 7m
        alertname: DetectorDisconnected
        exp_alerts:
          - exp_labels: {instance: b}
            exp_annotations: &disconnected {summary: "Frigate, or one of its detectors, is not connected."}
      - {eval_time: 19m, alertname: DetectorDisconnected}
      - eval_time: 25m
        alertname: DetectorDisconnected
        exp_alerts: [{exp_labels: {instance: a}, exp_annotations: *disconnected}]

  - name: a handshake ends, one never does, a file is too large, and a refusal was mended
    interval: 1m
    input_series:
      - {series: 'tensormill_detector_connections{instance="a", state="handshaking"}', values: 1 0x9}
      - {series: 'tensormill_detector_connections{instance="b", state="handshaking"}', values: 1x10}
      - {series: 'tensormill_detector_connections{instance="c", state="ready"}', values: 0x10}
      - {series: 'tensormill_detector_handshakes_total{instance="c", outcome="refused"}', values: 1x10}
      - {series: 'tensormill_detector_connections{instance="d", state="ready"}', values: 1x10}
      - {series: 'tensormill_detector_handshakes_total{instance="d", outcome="refused"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: DetectorHasNoModel}
      - eval_time: 3m
        alertname: DetectorHasNoModel
        exp_alerts:
          - exp_labels: {instance: b}
            exp_annotations: &no_model {summary: "A detector has no model; read Tensormill's log, then restart Frigate."}
          - {exp_labels: {instance: c}, exp_annotations: *no_model}

  - name: a restart and a rare timeout pass, and lasting failures do not
    interval: 1m
    input_series:
      - {series: 'tensormill_detector_crops_total{outcome="ok"}', values: 0+100x10 1000x10}
      - {series: 'tensormill_detector_crops_total{outcome="no_model"}', values: 0 50x19}
      - {series: 'tensormill_detector_crops_total{outcome="late"}', values: 0+1x20}
      - {series: 'tensormill_detector_crops_total{outcome="failed"}', values: 0x9 0+100x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: DetectionsFailing}
      - eval_time: 13m
        alertname: DetectionsFailing
        exp_alerts:
          - exp_annotations: {summary: "Over 5% of detections fail or are too late; Tensormill's log says why."}

  - name: a detector goes quiet
    interval: 1m
    input_series:
      - {series: tensormill_detector_quiet_seconds, values: 0+60x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: DetectorQuiet}
      - eval_time: 62m
        alertname: DetectorQuiet
        exp_alerts: [{exp_annotations: {summary: "A detector has sent nothing for an hour."}}]
