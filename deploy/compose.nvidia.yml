# docker compose -f docker-compose.yml -f deploy/compose.nvidia.yml up
services:
  tensormill:
    build: {target: cuda}
    image: tensormill:cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
