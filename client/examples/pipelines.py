"""A video pipeline's work around its neural networks. It needs `make run` to be serving."""

import numpy as np

import tensormill

client = tensormill.Client()

# A decoder would write each frame here, and the server reads it in place.
frames = client.empty((1, 1080 * 3 // 2, 1920), np.uint8)
frames[:] = 128
images = client.run("detector_input", {"frames": frames})["images"]
print(f"detector input: {images.shape}, with bars of {images[0, 0, 0, 0]:.3f}")

# Two boxes around one thing of class 2, as centre x, centre y, width and height.
heads = client.empty((1, 84, 8400), np.float32)
heads[:] = 0
heads[0, :4, :2] = np.transpose([[320, 320, 160, 180], [322, 318, 160, 180]])
heads[0, 4 + 2, :2] = [0.9, 0.8]
picture = [0, 140, 640, 500]  # Where the frame is, between the bars.
detections, count = reply = client.run("yolo_detections", {"heads": heads, "window": picture})
print("detections:", detections[0, : count[0]].astype(float).round(3).tolist())
if reply["truncated"][0]:
    print("more were found than the pipeline gives")

logits = client.empty((1, 21, 512, 512), np.float32)
logits[:] = 0
logits[0, 15, 100:200, 100:200] = 1
mask, areas = client.run("segmentation_mask", {"logits": logits})
print("class areas:", {kind: int(area) for kind, area in enumerate(areas) if area})

# A key gives each camera its own copy of the pipeline's resident tensors.
for left in (None, 600, 660, None):
    frames[0, :1080] = 128
    if left is not None:
        frames[0, 300:360, left : left + 60] = 235
    reply = client.run("motion_heatmap", {"frame": frames[0]}, state_key="example")
heat = client.get_resident("motion_heatmap@example")
print(f"heat: {heat.max()} at most, in {np.count_nonzero(heat)} of {heat.size} cells")
for name in reply.residents:
    client.delete_resident(name)
