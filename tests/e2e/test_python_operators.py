"""The operators of a request's values, against numpy's."""

import copy
import gc
import operator
import pickle
import random
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensormill import InvalidArgumentError, Request

X = np.random.default_rng(0).integers(1, 9, (3, 4, 5, 6)).astype(np.float32)
ROW = np.float32([4, 1, 2, 8, 3, 5])
BINARY = ["add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge", "eq", "ne"]


def run(client, function, *arguments):
    request = Request()
    request.output(function(*(request.input(f"x{i}") for i in range(len(arguments)))))
    return client.run(request, arguments)[0]


@pytest.mark.parametrize("name", BINARY)
def test_an_operator_takes_any_operand_on_either_side(client, name):
    apply = getattr(operator, name)
    for other in (2, 2.5, np.float32(3), ROW, ROW.tolist()):
        for function in (lambda a, b: apply(a, b), lambda a, b: apply(b, a)):
            expected = function(X, other)
            constant = run(client, lambda x, f=function, other=other: f(x, other), X)
            for result in (constant, run(client, function, X, other)):
                assert_allclose(result, expected, rtol=3e-7, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(-x + 4),
        lambda x: x @ ROW,
        lambda x: ROW[:5] @ x,
        lambda x: (x > 2) & (x < 7) | ~(x != 8),
        lambda x: (ROW > 2) ^ (x > 2)[..., ::-1],
        lambda x: True & (x > 2),
        lambda x: x[:, [2, 0, -1], 1:],
        lambda x: x[..., np.uint8([[1], [3]])],
        lambda x: x[np.int64(1), np.uint8(2)],
        lambda x: x[()],
    ],
)
def test_an_expression_gives_what_numpy_gives(client, function):
    assert_array_equal(run(client, function, X), function(X), strict=True)


def test_random_indices_give_what_numpy_gives(client):
    rng = random.Random(5)

    def item():
        bounds = [rng.choice([None, rng.randint(-7, 7)]) for _ in range(2)]
        return rng.choice([rng.randint(-3, 2), slice(*bounds, rng.choice([None, 2, -1, -3]))])

    for _ in range(200):
        key = [item() for _ in range(rng.randint(0, 4))]
        if rng.random() < 0.5:
            key.insert(rng.randint(0, len(key)), ...)
        result = run(client, operator.itemgetter(tuple(key)), X)
        assert_array_equal(result, X[tuple(key)], strict=True, err_msg=str(key))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: (x > t) | (x < -t),
        lambda x, t: x >= 1 - t * 3,
        lambda x, t: x * t + abs(t - 1) / 2**t * x,
    ],
)
def test_arithmetic_among_numbers_gives_a_number(client, function):
    x = np.float32([0.1, -0.1, 0.7])
    for t in (0.1, 2, np.float32(1)):
        assert_array_equal(run(client, function, x, t), function(x, t), strict=True)


def test_a_number_divided_by_zero_is_infinite(client):
    assert run(client, lambda x, t: x * (1 / t), np.float32(2), 0) == np.inf


def test_a_value_can_be_an_index(client):
    assert_array_equal(run(client, lambda x, i: x[:, i], X, [3, 1]), X[:, [3, 1]], strict=True)


def test_an_expression_is_fused(client):
    request = Request()
    request.sum(request.input("x")[:, 1:] * 2 > request.input("t"))
    reply = client.run(request, [X, 9])
    assert reply[0] == (X[:, 1:] * 2 > 9).sum()
    assert reply.execution.fused == ((1, 2, 3),)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x & 1, "an operand of & is uint8, expected bool"),
        (lambda x: (x > 1) | 2, r"an operand of \| is int64, expected bool"),
        (lambda x: ~(x + x), "an operand of ~ is uint8, expected bool"),
        (lambda x: 0 < x < 2, "neither true nor false"),
        (lambda x: x - np.mean(x), "has no elements until it has run"),
        (lambda x: np.dot(x, x), "has no elements until it has run"),
        (lambda x: x[:x], "a slice has <tensormill.Value x0>"),
        (lambda x: x[:, None], "index 1 is None"),
        (lambda x: x[True], "index 0 is True"),
        (lambda x: x[0.5], "index 0 is 0.5"),
        (lambda x: x[x > 1], "bool"),
        (lambda x: x[0, [1]], "beside other indices"),
        (lambda x: x[2], r"is 2, outside \[-2, 1\]"),
        (lambda x: x[0, 0, 0], "axis"),
        (lambda x: x[..., ...], "Ellipsis"),
        (lambda x: x + Request().input("y"), "only within its own Request"),
        (lambda x: Request().input("y") + 1, "no longer exists"),
    ],
)
def test_what_would_differ_from_numpy_is_refused(client, function, message):
    with pytest.raises(InvalidArgumentError, match=message):
        run(client, function, np.uint8([[1, 2], [3, 4]]))


def test_logic_checks_each_run(client):
    request = Request()
    request.output(~request.input("x"))
    assert client.run(request, [np.array([True, False])])[0].tolist() == [False, True]
    with pytest.raises(InvalidArgumentError, match="expected bool"):
        client.run(request, [np.uint8([1, 0])])


def test_a_value_is_still_an_ordinary_object():
    request = Request()
    x = request.input("x")
    assert {x: 1}[x] == 1
    assert x not in (None, "x")
    with pytest.raises(TypeError):
        list(x)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_values_of_a_copy_add_to_the_copy(client, duplicate):
    request = Request()
    doubled = request.input("x") * 2
    value, other = duplicate((doubled, request))
    other.output(value + 1)
    assert client.run(other, [3])[0] == 7
    assert client.run(request, [3])[0] == 6


def test_a_request_lets_go_of_its_arrays_at_once():
    request, array = Request(), np.ones(3)
    value, alive = request.input("x") * 2 + array, weakref.ref(array)
    gc.disable()
    try:
        del request, array
        assert alive() is None, value
    finally:
        gc.enable()
