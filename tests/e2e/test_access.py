"""Who gets in, and what one caller can learn of another."""

import subprocess

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2

import tensormill
from harness import CLI
from kserve import tensor
from raw import SUM, Stub, fails, inline, ones
from tensormill import Tls, _schema
from test_lifecycle import refusal

TOKEN = "s3cret-Token/+="
X = np.ones(3, np.float32)


@pytest.fixture(scope="module")
def pem(tmp_path_factory, program):
    """A directory with NAME.crt and NAME.key: `ca` signs `server` and `caller`, but not `other`."""
    directory = tmp_path_factory.mktemp("pem")
    for name in ("ca", "other", "server", "caller"):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.crt -addext subjectAltName=IP:127.0.0.1"
        command += " -CA ca.crt -CAkey ca.key" * (name in ("server", "caller"))
        subprocess.run([program("openssl"), *command.split()], cwd=directory, check=True)
    locking = "pkey -in server.key -aes256 -passout pass:word -out locked.key"
    subprocess.run(["openssl", *locking.split()], cwd=directory, check=True)
    return directory


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b" \r\n")
    return tmp_path / "token"


def tls_flags(pem, name="server"):
    return ["--tls-cert", pem / f"{name}.crt", "--tls-key", pem / f"{name}.key"]


def python_gets_in(address, **options):
    try:
        with tensormill.Client(address, timeout=60, **options) as client:
            large = np.ones(1 << 19, np.float32)
            return client.sum(X) + client.sum(large) == 3 + large.size
    except (tensormill.UnavailableError, tensormill.UnauthenticatedError):
        return False


def command_gets_in(address, *flags):
    command = [CLI, "reduce", "sum", "int32[3]:1", "-a", address, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout == "3\n"


def test_tls(start_server, pem):
    server = start_server(*tls_flags(pem))
    for ca, admitted in (("ca.crt", True), ("other.crt", False)):
        assert python_gets_in(server.tcp_address, tls=Tls(pem / ca)) == admitted
        assert command_gets_in(server.tcp_address, "--tls-ca", pem / ca) == admitted
    assert not python_gets_in(server.tcp_address)
    assert not command_gets_in(server.tcp_address)
    assert python_gets_in(server.address)
    options = {"ssl": True, "root_certificates": pem / "ca.crt"}
    with triton.InferenceServerClient(server.tcp_address, **options) as stock:
        assert stock.infer("ReduceSum", [tensor(X)]).as_numpy("output0") == 3


def test_mutual_tls(start_server, pem):
    server = start_server(*tls_flags(pem), "--tls-client-ca", pem / "ca.crt")
    trust = ["--tls-ca", pem / "ca.crt"]
    for name, admitted in (("caller", True), ("other", False)):
        tls = Tls(pem / "ca.crt", pem / f"{name}.crt", pem / f"{name}.key")
        assert python_gets_in(server.tcp_address, tls=tls) == admitted
        assert command_gets_in(server.tcp_address, *trust, *tls_flags(pem, name)) == admitted
    assert not python_gets_in(server.tcp_address, tls=Tls(pem / "ca.crt"))
    assert not command_gets_in(server.tcp_address, *trust)


def test_a_token(serve, door, token_file):
    server = serve("--token-file", token_file, "--log-level", "debug")
    assert python_gets_in(server.address, token=token_file.read_text())
    assert command_gets_in(server.tcp_address, "--token-file", token_file)
    assert not python_gets_in(server.address)
    assert not command_gets_in(server.address)
    headers = {f"Bearer {TOKEN}": 3, f"bearer {TOKEN}": 3}
    wrong = (TOKEN, "Bearer ", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic  {TOKEN}")
    with Stub(server.address) as stub:
        for header, outcome in (headers | dict.fromkeys(wrong, "UNAUTHENTICATED")).items():
            for streaming in (False, True):
                metadata = [("authorization", header)]
                assert (
                    door.outcome(stub, door.encode("sum", X), streaming, metadata=metadata)
                    == outcome
                )
    assert TOKEN[:-1] not in server.log


def test_every_method_but_health_needs_the_token(start_server, token_file):
    services = [_schema.RunRequest.DESCRIPTOR.file, service_pb2.DESCRIPTOR]
    methods = [m for file in services for s in file.services_by_name.values() for m in s.methods]
    open_to_all = set()
    with Stub(start_server("--token-file", token_file).address) as stub:
        for method in methods:
            path = f"/{method.containing_service.full_name}/{method.name}"
            code = stub.channel.unary_unary(path).future(b"", timeout=60).code()
            if code not in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED):
                open_to_all.add(method.name)
        assert stub.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
    assert open_to_all == {"ServerLive", "ServerReady"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tls-cert server.crt", "expected both"),
        ("--tls-client-ca ca.crt", "--tls-cert and --tls-key beside it"),
        ("--tls-cert server.key --tls-key server.key", "holds no usable certificate"),
        ("--tls-cert server.crt --tls-key other.key", "is not the key of"),
        ("--tls-cert server.crt --tls-key locked.key", "no passphrase"),
        ("--tls-cert server.crt --tls-key server.key --tls-client-ca ca.key", "no certificate"),
        ("--token-file missing.txt", "No such file"),
        ("--token-file server.key", "not one word"),
    ],
)
def test_a_bad_credential_stops_start_up(pem, flags, words):
    named = [word if word.startswith("--") else pem / word for word in flags.split()]
    assert words in refusal("--listen", "127.0.0.1:0", *named)


@pytest.mark.parametrize(
    ("contents", "words"), [(b"\n", "empty"), (TOKEN.encode("utf-16"), "UTF-8")]
)
def test_a_token_that_would_protect_nothing_stops_start_up(token_file, contents, words):
    token_file.write_bytes(contents)
    assert words in refusal("--listen", "127.0.0.1:0", "--token-file", token_file)
    assert "is empty" in refusal("--listen", "127.0.0.1:0", "--token-file", "")


def test_the_python_client_names_a_bad_credential(server, pem):
    for options, words in [
        ({"tls": Tls(pem / "ca.key")}, "ca.key"),
        ({"tls": Tls(None, pem / "caller.crt", pem / "other.key")}, "other.key"),
        ({"token": "two words"}, "one word"),
    ]:
        with pytest.raises(tensormill.InvalidArgumentError, match=words):
            tensormill.Client(server.tcp_address, **options).info()


def test_listening_beyond_loopback_unprotected_warns(start_server, pem, token_file):
    wide, token = ["--listen", "0.0.0.0:0"], ["--token-file", token_file]
    assert "anyone who can reach 0.0.0.0" in start_server(*wide).log
    assert "anyone who can reach 0.0.0.0" in start_server(*wide, *tls_flags(pem)).log
    assert "unencrypted" in start_server(*wide, *token).log
    assert " warning " not in start_server(*wide, *token, *tls_flags(pem)).log
    assert " warning " not in start_server().log


def test_no_reply_holds_an_earlier_request_s_bytes(placement):
    """Each result has room that its op has nothing to put in, in a block that held a secret."""
    options = {"placement": placement.name, "shared_memory": False}
    with tensormill.Client(placement.server.address, **options) as client:
        zeros = tensormill.Fill
        for padded in (
            lambda: client.reorder(zeros((1, 1, 40, 40), "f4"), layout=("nchw", "nchw16c")),
            lambda: client.image(zeros((2, 90), "u1"), "gray", (300, 300), letterbox=True),
            lambda: client.nms(zeros((3, 4), "f4"), zeros(3, "f4"), 4000).rows,
        ):
            secret = np.full(padded().nbytes, 0x53, np.uint8)
            assert client.reorder(secret, flip=0).all()
            assert not padded().view(np.uint8).any()


def test_a_caller_s_text_is_escaped_in_the_log_and_in_no_label(serve, door):
    server = serve("--log-level", "debug")
    text = 'zebra"\n\x1b[31mforged {} %s'
    with Stub(server.address) as stub:
        assert door.outcome(stub, door.encode(text, X)) == "NOT_FOUND"
        for inputs, steps, fields in (
            ([{"resident": {"name": text}}], [], {}),
            ([inline(X, name=text)], [{**SUM, "inputs": [text + "?"]}], {}),
            ([{**ones(1), "fill": None, "shared_memory": {"name": text}}], [], {}),
            ([ones(1)], [], {"device": text, "placement": "CPU"}),
        ):
            with pytest.raises(grpc.RpcError):
                stub.run(inputs, steps, **fields)
        with fails("NOT_FOUND"):
            stub.run([ones(1)], pipeline=text)
    assert sum("zebra" in line and "forged {} %s" in line for line in server.log.splitlines()) == 6
    assert "\x1b" not in server.log
    assert "zebra" not in server.metrics()
