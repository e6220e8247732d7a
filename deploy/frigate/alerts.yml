groups:
  - name: cameras
    rules:
      - alert: CameraPictureBad
        expr: tensormill_camera_state{state=~"black|covered|blurred|frozen"} == 1
        for: 1m
        annotations: {summary: "Camera {{ $labels.camera }} is {{ $labels.state }}."}
      - alert: CameraSilent
        expr: tensormill_camera_state{state="stale"} == 1 and on (instance) tensormill_frigate_up == 1
        for: 1m
        annotations: {summary: "Camera {{ $labels.camera }} sends no frames."}
      - alert: FrigateDetectorStalled
        # A stalled detector still lets a frame through now and then.
        expr: max by (instance) (avg_over_time(tensormill_camera_state{state="stalled"}[2m])) > 0.3
        for: 1m
        annotations: {summary: "Cameras send frames, but Frigate's detector does not keep up."}
      - alert: FrigateDown
        expr: tensormill_frigate_up == 0
        for: 2m
        annotations: {summary: "Frigate's API does not answer."}
      - alert: CamerasNotWatched
        expr: up{job="tensormill-frigate"} == 0 or sum by (instance) (rate(tensormill_camera_failures_total[1m])) > 0
        for: 2m
        annotations: {summary: "Frames are not being measured, so faults go unseen. The companion's page and log say why."}
