# MODELS=./models docker compose -f docker-compose.yml -f deploy/compose.models.yml up
services:
  tensormill:
    environment: {TENSORMILL_MODELS: /models}
    volumes:
      - type: bind
        source: "${MODELS:?set it to the folder of your networks and pipelines}"
        target: /models
        read_only: true
        # A mistyped path is then an error, and not a new, empty folder.
        bind: {create_host_path: false}
