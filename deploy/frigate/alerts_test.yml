rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tensormill_camera_state{camera="door", state="covered"}', values: 0 1 0 1 1 1 1 1 1 1}
      - {series: 'tensormill_camera_state{camera="yard", state="stale"}', values: 1x9}
      - {series: 'tensormill_camera_state{camera="gate", state="stalled"}', values: 0 0 1 0 1 1 0 0 0 0}
      - {series: tensormill_frigate_up, values: 1x4 0x4}
      - {series: 'tensormill_camera_failures_total{camera="door"}', values: 0x9}
      - {series: 'up{job="tensormill-frigate"}', values: 1x5 0x3}
    alert_rule_test:
      - {eval_time: 2m, alertname: CameraPictureBad}
      - eval_time: 4m
        alertname: CameraPictureBad
        exp_alerts:
          - {exp_labels: {camera: door, state: covered}, exp_annotations: {summary: Camera door is covered.}}
      - eval_time: 4m
        alertname: CameraSilent
        exp_alerts:
          - {exp_labels: {camera: yard, state: stale}, exp_annotations: {summary: Camera yard sends no frames.}}
      - {eval_time: 1m, alertname: FrigateDetectorStalled}
      - eval_time: 4m
        alertname: FrigateDetectorStalled
        exp_alerts: [{exp_annotations: {summary: "Cameras send frames, but Frigate's detector does not keep up."}}]
      - {eval_time: 7m, alertname: CameraSilent}
      - eval_time: 7m
        alertname: FrigateDown
        exp_alerts: [{exp_annotations: {summary: "Frigate's API does not answer."}}]
      - {eval_time: 5m, alertname: CamerasNotWatched}
      - eval_time: 9m
        alertname: CamerasNotWatched
        exp_alerts:
          - exp_labels: {job: tensormill-frigate}
            exp_annotations: {summary: "Frames are not being measured, so faults go unseen. The companion's page and log say why."}
