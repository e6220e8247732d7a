# To be included from the compose file that has your `frigate` service. See docs/frigate-detector.md.
services:
  tensormill-detector:
    build: {context: ../.., target: cpu}
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      TENSORMILL_FRIGATE_DETECTOR: ipc:///run/tensormill/zmq_detector
      # The health check uses this socket. No port but that of the metrics is open.
      TENSORMILL_LISTEN: unix:/run/tensormill/tensormill.sock
      TENSORMILL_STATE_DIR: "off"
    volumes: ["tensormill-detector:/run/tensormill"]
    stop_grace_period: 15s

  tensormill-detector-prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: [".:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9091:9090"]

volumes:
  tensormill-detector:
