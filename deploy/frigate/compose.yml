# To be included from the compose file that has your `frigate` service. See docs/frigate.md.
x-neighbour: &neighbour
  restart: unless-stopped
  # Frigate's frames are root's alone.
  user: "0"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  read_only: true
  ipc: service:frigate

services:
  tensormill:
    <<: *neighbour
    build: {context: ../.., target: cpu}
    command: [--listen, "unix:/socket/tensormill.sock", --shm-read, "*_frame*",
              --memory-limit, 256MiB, --threads, "1", --state-dir, /state]
    environment: {TENSORMILL_ADDRESS: "unix:/socket/tensormill.sock"}
    # The image's own place for the store is not root's to write without capabilities.
    volumes: ["tensormill-socket:/socket", "tensormill-state:/state"]

  tensormill-frigate:
    <<: *neighbour
    build: {context: ../.., target: frigate}
    command: [--address, "unix:/socket/tensormill.sock", --frigate-url, "http://frigate:5000",
              --listen, "0.0.0.0:9465", --heatmaps, /heatmaps]
    volumes: ["tensormill-socket:/socket", "frigate-cache:/tmp/cache:ro", "tensormill-heatmaps:/heatmaps"]
    ports: ["127.0.0.1:9465:9465"]

  tensormill-prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: [".:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

volumes:
  tensormill-socket:
  tensormill-state:
  tensormill-heatmaps:
  frigate-cache:
    driver_opts: {type: tmpfs, device: tmpfs, o: size=1g}
