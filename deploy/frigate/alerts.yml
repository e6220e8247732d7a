groups:
  - name: cameras
    rules:
      - alert: CameraPictureBad
        expr: tensormill_camera_state{state!="stale"} == 1
        for: 1m
        annotations: {summary: "Camera {{ $labels.camera }} is {{ $labels.state }}."}
      - alert: CameraSilent
        expr: tensormill_camera_state{state="stale"} == 1 and on (instance) tensormill_frigate_up == 1
        for: 1m
        annotations: {summary: "Camera {{ $labels.camera }} sends no frames."}
      - alert: FrigateDown
        expr: tensormill_frigate_up == 0
        for: 2m
        annotations: {summary: "Frigate's API does not answer."}
      - alert: CamerasNotWatched
        expr: up{job="tensormill-frigate"} == 0 or sum by (instance) (rate(tensormill_camera_failures_total[1m])) > 0
        for: 2m
        annotations: {summary: "The companion or its server is down, so no other alert can fire."}
