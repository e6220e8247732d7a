# Included after compose.yml, this runs the model on AMD or Intel graphics.
services:
  tensormill-detector:
    build: {target: vulkan}
    devices: [/dev/dri]
    group_add: ["${RENDER_GROUP:?set it to the number of the group that owns /dev/dri/renderD128}"]
