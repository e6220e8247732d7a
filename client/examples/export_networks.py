"""Puts trained networks from huggingface.co into a folder, with the pipelines that run them.

A network that is already there is left as it is. Serve the folder with `--models`.
"""

import argparse
import json
import logging
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

PIPELINES = Path(__file__).resolve().parent / "networks"
DETR = "facebook/detr-resnet-50"
RESNET = "timm/resnet18.a1_in1k"
MINILM = "Xenova/all-MiniLM-L6-v2"


def exported(network: Any, size: tuple[int, int], outputs: list[str]) -> Any:
    """An ONNX program that takes `images` of this size, in batches of any length."""
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return torch.onnx.export(
            network.eval(),
            (torch.zeros(2, 3, *size),),  # The exporter would take a size of 1 to be fixed.
            input_names=["images"],
            output_names=outputs,
            dynamic_shapes=({0: "batch"},),
        )


# Each imports its own libraries, which takes seconds that a later run need not spend.
def write_detr(path: Path) -> None:
    import torch
    import transformers

    class LogitsAndBoxes(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.detr = transformers.DetrForObjectDetection.from_pretrained(DETR)

        def forward(self, images: Any) -> Any:
            found = self.detr(images)
            return found.logits, found.pred_boxes

    network = LogitsAndBoxes()
    program = exported(network, (480, 640), ["logits", "pred_boxes"])
    program.model.metadata_props["labels"] = json.dumps(network.detr.config.id2label)
    program.save(path)


def write_resnet18(path: Path) -> None:
    import timm

    network = timm.create_model(f"hf-hub:{RESNET}", pretrained=True)
    exported(network, (224, 224), ["logits"]).save(path)


def write_minilm(path: Path) -> None:
    import huggingface_hub

    shutil.copyfile(huggingface_hub.hf_hub_download(MINILM, "onnx/model.onnx"), path)


NETWORKS = {
    "detr": (DETR, write_detr, ["detect"]),
    "resnet18": (RESNET, write_resnet18, ["classify"]),
    "minilm": (MINILM, write_minilm, ["remember_texts", "search_texts"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("networks", nargs="+", choices=NETWORKS)
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    for name in flags.networks:
        source, write, pipelines = NETWORKS[name]
        path = flags.folder / f"{name}.onnx"
        if not path.exists():
            print(f"Making {path} from {source}. This is done only once.", flush=True)
            # An export that is interrupted leaves no file that would pass for a finished one.
            with tempfile.TemporaryDirectory(prefix=".", dir=flags.folder) as unfinished:
                write(Path(unfinished, path.name))
                Path(unfinished, path.name).rename(path)
        for pipeline in pipelines:
            shutil.copy(PIPELINES / f"{pipeline}.txtpb", flags.folder)


if __name__ == "__main__":
    main()
