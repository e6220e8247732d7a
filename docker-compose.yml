# Tensormill on the CPU, with Prometheus and Grafana. deploy/compose.*.yml add a GPU or networks.
name: tensormill

services:
  tensormill:
    build: {context: ., target: cpu}
    image: tensormill:cpu
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # A neighbour needs the `socket` volume, and for named segments `ipc: service:tensormill`.
    ipc: shareable
    shm_size: 2gb
    volumes: ["socket:/run/tensormill", "state:/var/lib/tensormill"]
    environment: {TENSORMILL_HTTP: "0.0.0.0:9466"}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9466:9466"]
    # The grace period, and then the last save.
    stop_grace_period: 60s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/tensormill.json
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro"]
    ports: ["127.0.0.1:3000:3000"]

volumes:
  socket:
  state:
  prometheus:
