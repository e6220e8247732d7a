"""Tensors that offer nothing but DLPack. torch_tensors.py has the tests that need PyTorch."""

import asyncio
import ctypes
import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import small_network
import tensormill
from harness import ROOT
from tensormill import InvalidArgumentError, Request, Resident


class Foreign:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Retyped(Unversioned):
    """Has a type code that numpy cannot export."""

    def __init__(self, array, code):
        self.array, self.code = array, code

    def __dlpack__(self, stream=None):
        capsule = super().__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
        address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + 20).value = self.code
        return capsule


class Immutable(Unversioned):
    def __array__(self, dtype=None, copy=None):
        return np.broadcast_to(self.array, self.array.shape)


class OnGpu(Foreign):
    def __dlpack__(self, *, dl_device=None, **options):
        assert dl_device == (1, 0)
        return self.array.copy().__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, 0


def bfloat16(values):
    return Retyped(np.array(values, ml_dtypes.bfloat16).view(np.uint16), 4)


@pytest.mark.parametrize("kind", [Foreign, Unversioned])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (100, 130)])
def test_a_tensor_is_read_and_written_through_its_strides(client, kind, dtype, shape):
    x = np.random.default_rng(1).integers(0, 3, shape).astype(dtype).T
    if x.ndim:
        x = x[::-1, 1:]
    out = kind(np.zeros(x.shape, dtype).T)
    for _ in range(3):  # A repeated call takes a shorter way.
        out.array[...] = 0
        assert client.transpose(kind(x), out=out) is out
        assert_array_equal(out.array, x.T, strict=True)


def test_bfloat16_is_read_and_written(client):
    out = bfloat16([0, 0])
    client.map(bfloat16([1.5, -2]), 2, "multiply", out=out)
    assert out.array.view(ml_dtypes.bfloat16).tolist() == [3, -4]
    assert client.reorder([0.5], dtype="bfloat16").dtype == ml_dtypes.bfloat16


def test_a_tensor_in_shared_memory_is_not_copied(client):
    x, y = client.empty((2, 5000), np.float32), client.empty(5000, np.float64)
    x[:] = 3
    assert tensormill.is_shared(Foreign(x))
    client.sum(Foreign(x[:, ::-1]), axis=0, out=Foreign(y))
    ran = tensormill.last_execution()
    assert ran.input_routes == ran.output_routes == ("shared",)
    assert (y == 6).all()


def test_every_kind_of_call_takes_them(start_server, tmp_path):
    models = small_network.write(tmp_path / "models")
    (models / "top5.txtpb").write_text((ROOT / "pipelines/top5.txtpb").read_text())
    address = start_server("--models", models).address
    logits, rows = Foreign(np.float32([[1, 5, 2, 0, 9, 3]])), Foreign(np.float32([[1, 1, 1]]))
    with tensormill.Client(address) as client:
        scores = Foreign(np.zeros((1, 5), np.float32))
        assert client.run("top5", [logits], out={"scores": scores})["scores"] is scores
        assert scores.array.tolist() == [[9, 5, 3, 2, 1]]

        y = Foreign(np.zeros((1, 2), np.float32))
        assert client.model("small", rows, out=y) is y
        assert y.array.tolist() == [[6, 1]]

        pair = Foreign(np.zeros((1, 1), np.uint8)), Foreign(np.zeros((1, 1), np.float32))
        assert client.top_k(logits, 1, out=pair) == pair
        assert (pair[0].array, pair[1].array) == (4, 9)

        client.put_resident("y", Resident("none", initial=Foreign(np.float32([[7, 8]]))))
        assert client.get_resident("y", out=y) is y
        assert y.array.tolist() == [[7, 8]]

    async def main():
        async with tensormill.AsyncClient(address) as client:
            return await client.unary(y, "neg", out=y)

    assert asyncio.run(main()) is y
    assert y.array.tolist() == [[-7, -8]]


@pytest.mark.parametrize("kind", [Foreign, OnGpu])
def test_a_request_reads_its_tensors_as_they_are_at_each_run(client, kind):
    weights, total = kind(np.int32([1, 2])), Foreign(np.zeros((), np.int32))
    request = Request()
    request.output(request.sum(request.input("x") * weights), "total", out=total)
    for scale in (1, 10, 100):
        weights.array = np.int32([1, 2]) * scale
        assert client.run(request, [kind(np.int32([3, 4]))])["total"] is total
        assert total.array == 11 * scale
    copy = pickle.loads(pickle.dumps(request))
    assert client.run(copy, [np.int32([1, 1])])["total"].array == 300


def test_no_tensor_is_held_after_its_call(client):
    x, y = np.ones(3), np.zeros(3)
    client.unary(Foreign(x), "neg", out=Unversioned(y))
    alive = [weakref.ref(x), weakref.ref(y)]
    gc.disable()
    try:
        del x, y
        assert [reference() for reference in alive] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (Foreign(np.frombuffer(bytes(24))), "out is read-only"),
        (Foreign(np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,))), "out is read-only"),
        (Immutable(np.zeros(3)), "it is immutable"),
        (OnGpu(np.zeros(3)), "not in the host's memory"),
        (Retyped(np.zeros(3, np.uint8), 10), "type 10 of 8 bits"),
        (Foreign(np.zeros(3, np.complex64)), "a dtype is 'complex64'"),
    ],
)
def test_an_out_that_cannot_be_written_is_refused(client, out, message):
    with pytest.raises(InvalidArgumentError, match=message):
        client.unary(np.ones(3), "neg", out=out)
    assert not out.array.any()


def test_what_dlpack_cannot_export_is_read_as_numpy_reads_it(client):
    class Swapped(Foreign):
        def __array__(self, dtype=None, copy=None):
            return self.array

    assert client.sum(Swapped(np.array([1, 2], ">i4"))) == 3
    with pytest.raises(InvalidArgumentError, match="an input is a Foreign that cannot be used"):
        client.sum(Foreign(np.array([1, 2], ">i4")))
