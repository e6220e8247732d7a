groups:
  - name: frigate-detector
    rules:
      - alert: DetectorDown
        expr: up{job="tensormill-detector"} == 0
        for: 1m
        annotations: {summary: "Tensormill does not answer, so Frigate detects nothing."}
      - alert: DetectorDisconnected
        expr: >
          sum by (instance) (tensormill_detector_connections) == 0
          or sum by (instance) (tensormill_detector_connections)
            < quantile_over_time(0.9, sum by (instance) (tensormill_detector_connections)[6h:1m])
        for: 2m
        annotations: {summary: "Frigate, or one of its detectors, is not connected."}
      # A Frigate that has given up stays connected, and never finishes its handshake. One whose file
      # was too large to read connects anew, and is then not known.
      - alert: DetectorHasNoModel
        expr: >
          sum by (instance) (tensormill_detector_connections{state=~"handshaking|refused"}) > 0
          or sum by (instance) (tensormill_detector_handshakes_total{outcome="refused"}) > 0
            and on (instance) tensormill_detector_connections{state="ready"} == 0
        for: 2m
        annotations: {summary: "A detector has no model; read Tensormill's log, then restart Frigate."}
      # A restart of the server costs each detector one crop.
      - alert: DetectionsFailing
        expr: >
          sum by (instance) (rate(tensormill_detector_crops_total{outcome=~"failed|late"}[5m]))
          / sum by (instance) (rate(tensormill_detector_crops_total[5m])) > 0.05
        for: 1m
        annotations: {summary: "Over 5% of detections fail or are too late; Tensormill's log says why."}
      # Frigate sends nothing while nothing moves, so this must outlast your cameras' longest calm.
      - alert: DetectorQuiet
        expr: tensormill_detector_quiet_seconds > 3600
        annotations: {summary: "A detector has sent nothing for an hour."}
