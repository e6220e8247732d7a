"""The includes that docs/architecture.md rules out."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MESSAGES = r"google/protobuf|.*\.pb\.h"


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("kernels", rf"server/|grpc|{MESSAGES}"),
        ("server/memory", rf"server/(?!memory/)|grpc|{MESSAGES}"),
        ("server/engine", rf"server/(?!memory/|engine/)|grpc|{MESSAGES}"),
        ("server/service", r"server/(?!memory/|engine/|service/)|grpc|.*\.grpc\.pb\.h"),
        ("server/doors/direct", r"server/doors/(?!direct/)|grpc"),
        ("server/doors/grpc", r"server/doors/(?!grpc/)"),
        ("server/doors/http", r"server/doors/(?!http/)|grpc"),
    ],
)
def test_includes_point_one_way(folder, forbidden):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cc", ".cu")]
    assert sources
    pattern = re.compile(rf'^#include [<"]({forbidden})', re.MULTILINE)
    assert [path for path in sources if pattern.search(path.read_text())] == []


def test_every_mutex_is_one_that_clang_can_check():
    sources = [
        path
        for folder in ("access", "client/cpp", "kernels", "server")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".cc") and re.search(r"std::\w*mutex\b", path.read_text())
    ]
    assert sources == [ROOT / "kernels/core/mutex.h"]
