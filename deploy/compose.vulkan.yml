# RENDER_GROUP=$(stat -c %g /dev/dri/renderD128) docker compose -f docker-compose.yml -f deploy/compose.vulkan.yml up
services:
  tensormill:
    build: {target: vulkan}
    image: tensormill:vulkan
    devices: [/dev/dri]
    group_add: ["${RENDER_GROUP:?set it to the number of the group that owns /dev/dri/renderD128}"]
