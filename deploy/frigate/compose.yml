# To be included from the compose file that has your `frigate` service. See docs/frigate.md.
x-neighbour: &neighbour
  restart: unless-stopped
  # Frigate's frames and its sockets are root's alone.
  user: "0"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  read_only: true

services:
  tensormill:
    <<: *neighbour
    build: {context: ../.., target: cpu}
    command: [--listen, "unix:/socket/tensormill.sock", --shm-read, "*_frame[0-9]*",
              --memory-limit, 256MiB, --threads, "1", --state-dir, /state]
    environment: {TENSORMILL_ADDRESS: "unix:/socket/tensormill.sock"}
    network_mode: none
    volumes:
      - frigate-shm:/dev/shm:ro,nocopy
      - tensormill-socket:/socket
      # The image's own place for the store is not root's to write without capabilities.
      - tensormill-state:/state

  tensormill-frigate:
    <<: *neighbour
    build: {context: ../.., target: frigate}
    command: >-
      --address unix:/socket/tensormill.sock --frigate-url http://frigate:5000
      --listen 0.0.0.0:9465 --heatmaps /heatmaps ${TENSORMILL_FRIGATE_FLAGS:-}
    # With this name it can reach a Frigate that uses the host's network.
    extra_hosts: ["host.docker.internal:host-gateway"]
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
  # Docker gives a container a new /dev/shm at each start, and would leave its neighbours the old one.
  frigate-shm:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=${FRIGATE_SHM_MB:-1024}m"}
  frigate-cache:
    driver_opts: {type: tmpfs, device: tmpfs, o: size=1g}
