# RENDER_GROUP=$(stat -c %g /dev/kfd) docker compose -f docker-compose.yml -f deploy/compose.amd.yml up
services:
  tensormill:
    build: {target: rocm}
    image: tensormill:rocm
    devices: [/dev/kfd, /dev/dri]
    group_add: [video, "${RENDER_GROUP:?set it to the number of the group that owns /dev/kfd}"]
    environment: [HSA_OVERRIDE_GFX_VERSION]
    tmpfs: [/tmp]
