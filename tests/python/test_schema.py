"""The packaged schema, and the names that the ops accept, against proto/."""

import shutil
import subprocess
import typing
from importlib import resources
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from tensormill import _math_ops, _ops, _schema, _video_ops

ROOT = Path(__file__).resolve().parents[2]


def test_the_packaged_schema_is_what_protoc_makes_of_proto(tmp_path):
    assert shutil.which("protoc"), "protoc is missing: install protobuf-compiler"
    subprocess.run(["make", "schema", f"SCHEMA={tmp_path / 'fresh'}"], cwd=ROOT, check=True)
    parse = descriptor_pb2.FileDescriptorSet.FromString
    packaged = resources.files("tensormill").joinpath("schema.binpb").read_bytes()
    assert parse(packaged) == parse((tmp_path / "fresh").read_bytes()), "run: make schema"


def test_the_packaged_schema_has_every_file_of_the_native_api():
    packaged = resources.files("tensormill").joinpath("schema.binpb").read_bytes()
    names = {file.name for file in descriptor_pb2.FileDescriptorSet.FromString(packaged).file}
    files = (ROOT / "proto").glob("tensormill/**/*.proto")
    assert {str(path.relative_to(ROOT / "proto")) for path in files} - names == set()


@pytest.mark.parametrize(
    ("names", "enum"),
    [
        (_ops.ReduceOp, "Reduce.Op"),
        (_ops.IndexOp, "IndexReduce.Op"),
        (_ops.Condition, "Condition.Op"),
        (_ops.Reduction, "Scatter.Reduction"),
        (_math_ops.MapOp, "Map.Op"),
        (_math_ops.UnaryOp, "Unary.Op"),
        (_ops.Layout, "Reorder.LayoutChange.Layout"),
        (_ops.BlockOrder, "Reorder.Blocks.Order"),
        (_video_ops.Format, "Image.Format"),
        (_video_ops.Filter, "Image.Filter"),
        (_video_ops.Matrix, "Image.Matrix"),
        (_video_ops.BoxForm, "Nms.Boxes"),
        (_video_ops.ResizeFilter, "Resize.Filter"),
        (_video_ops.BlurOp, "Blur.Op"),
        (_video_ops.MorphologyOp, "Morphology.Op"),
    ],
)
def test_annotations_list_every_value_of_their_enum(names, enum):
    pool = _schema.Tensor.DESCRIPTOR.file.pool
    values = {v.name.lower() for v in pool.FindEnumTypeByName(f"tensormill.v1.{enum}").values}
    assert set(typing.get_args(names)) == values - {"unspecified"}
