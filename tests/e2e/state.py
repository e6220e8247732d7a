"""Resident tensors through stock grpcio."""

from raw import array, inline, typed
from tensormill import _schema


def put(stub, name, x, **destination):
    """Gives the new version."""
    outputs = [{"resident": {"name": name, **destination}}]
    return stub.run([inline(x)], outputs=outputs).residents[0].version


def get(stub, name):
    return array(stub.run([{"resident": {"name": name}}]).outputs[0])


def add_one(name, size, index=0, **destination):
    """The arguments of a request that adds 1 to one element, in place."""
    return (
        [
            typed([size], "INT64", resident={"name": name, "initial": {}}),
            inline([[index]]),
            inline(1),
        ],
        [{"scatter": {"reduction": "ADD"}}],
        [{"resident": {"name": name, **destination}}],
    )


def method(stub, name):
    """It takes a dict."""
    request, response = (_schema.message(name + end) for end in ("Request", "Response"))
    return stub.channel.unary_unary(
        _schema.SERVICE + name,
        lambda fields: request(**fields).SerializeToString(),
        response.FromString,
    )


def listing(stub):
    return {info.name: info for info in method(stub, "ListResidents")({}, timeout=120).residents}


def delete(stub, name):
    method(stub, "DeleteResident")({"name": name}, timeout=120)


def store_info(stub):
    return method(stub, "GetServerInfo")({}, timeout=120).store
