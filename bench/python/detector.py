"""The network that networks.py times, and the pipeline around it.

It is ResNet-18 with its trained weights, under a head that is shaped like YOLOv8's. The head's
weights are seeded, so its boxes mean nothing, but decoding them is the usual work.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from servers import BUILD, ROOT
from timing import Array

sys.path.append(str(ROOT / "client" / "examples"))
export_networks: Any = __import__("export_networks")

CLASSES = 80
STRIDES = (8, 16, 32)
CANDIDATE_SHARE = 0.1  # Of the boxes, those that score over 0.4.

PIPELINE = """
format_version: 2
inputs { name: "frame" dtype: UINT8 shape: [-1, -1] }
constants { name: "threshold" dtype: FLOAT32 fill { double_value: 0.4 } }
constants { name: "window" dtype: FLOAT32 shape: 4 values { floats: [0, 0, SIDE, SIDE] } }
steps { inputs: "frame" image { source: I420 height: SIDE width: SIDE affine { divisor: 255 } } }
steps { outputs: "head" model { name: "detector" } }
steps { outputs: "centers" reorder { slices { axis: 1 stop: 4 } permute { axes: [0, 2, 1] } } }
steps { inputs: "head" reorder { slices { axis: 1 start: 4 } } }
steps { outputs: ["ids", "best"] index_reduce { op: MAX axes: 1 index_dtype: INT32 } }
steps {
  inputs: ["centers", "best", "threshold", "threshold", "ids", "window"]
  outputs: ["", "", "rows"]
  nms {
    max_total: 20 boxes: CENTERS classes: ID_INPUT across_classes: true window: true y_first: true
  }
}
outputs { name: "rows" dtype: FLOAT32 shape: [1, 20, 6] }
"""


def _export(path: Path, sample: Array) -> None:
    import timm
    import torch

    class Detector(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.trunk = timm.create_model(
                f"hf-hub:{export_networks.RESNET}",
                pretrained=True,
                features_only=True,
                out_indices=(2, 3, 4),
            )
            torch.manual_seed(0)
            widths = self.trunk.feature_info.channels()
            self.heads = torch.nn.ModuleList(torch.nn.Conv2d(w, 4 + CLASSES, 1) for w in widths)

        def forward(self, images: Any) -> Any:
            levels = []
            for stride, head, features in zip(STRIDES, self.heads, self.trunk(images), strict=True):
                raw = head(features).sigmoid().flatten(2)
                cells = torch.from_numpy(np.indices(features.shape[2:])[::-1].reshape(2, -1).copy())
                centers, sizes = (raw[:, :2] + cells) * stride, raw[:, 2:4] * 8 * stride
                levels.append(torch.cat([centers, sizes, raw[:, 4:]], 1))
            return torch.cat(levels, 2)

    network = Detector().eval()
    with torch.no_grad():
        levels = network.trunk(torch.from_numpy(sample))
        for head, features in zip(network.heads, levels, strict=True):
            bar = head(features)[:, 4:].amax(1).quantile(1 - CANDIDATE_SHARE)
            head.bias[4:] += torch.tensor(0.4).logit() - bar
    program = torch.onnx.export(
        network, (torch.from_numpy(sample),), input_names=["images"], verbose=False
    )
    program.save(path.with_name(".unfinished"))
    path.with_name(".unfinished").rename(path)


def models_folder(sample: Array) -> Path:
    """Has the network `detector`, for images like `sample`, and the pipeline `detect`."""
    side = sample.shape[-1]
    folder = BUILD / "bench" / f"detector-{side}"
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "detector.onnx").exists():
        _export(folder / "detector.onnx", sample)
    (folder / "detect.txtpb").write_text(PIPELINE.replace("SIDE", str(side)))
    return folder
