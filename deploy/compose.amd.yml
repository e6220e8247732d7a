# RENDER_GROUP=$(stat -c %g /dev/kfd) docker compose -f docker-compose.yml -f deploy/compose.amd.yml up
services:
  tensormill:
    # A name with no value is passed on only if it is set, so none becomes an empty string.
    build: {target: rocm, args: [HIP_SUITE, HIP_TARGETS]}
    image: tensormill:rocm
    devices: [/dev/kfd, /dev/dri]
    group_add: [video, "${RENDER_GROUP:?set it to the number of the group that owns /dev/kfd}"]
    environment: [HSA_OVERRIDE_GFX_VERSION, ROCR_VISIBLE_DEVICES]
    # HIP compiles its copy kernels there.
    tmpfs: [/tmp]
