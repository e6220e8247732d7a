"""Where the server is, and what it takes to be let in."""

import contextlib
import os
import re
import ssl
import urllib.parse
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from tensormill._errors import InvalidArgumentError

File: TypeAlias = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files, which are read at each connection.

    ca: what signed the server's certificate; by default a public authority.
    cert, key: this caller's, for a server that asks who calls.
    """

    ca: File = None
    cert: File = None
    key: File = None

    def _read(self) -> list[bytes | None]:
        """The contents of `ca`, `key` and `cert`."""
        if (self.cert is None) != (self.key is None):
            raise InvalidArgumentError("got only one of a certificate and its key, expected both")
        # gRPC would only say that it could not connect.
        trial, files = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"{self.ca}"
        try:
            if self.ca is not None:
                trial.load_verify_locations(self.ca)
            if self.cert is not None:
                files = f"{self.cert} and {self.key}"
                trial.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            raise InvalidArgumentError(f"cannot use {files} for TLS: {error}") from None
        return [Path(p).read_bytes() if p else None for p in (self.ca, self.key, self.cert)]


@dataclass(frozen=True)
class Target:
    address: str
    tls: Tls | None
    balance: bool
    token: str = field(repr=False)

    @staticmethod
    def of(address: str, tls: Tls | None, token: str | None, balance: bool) -> "Target":
        if tls is not None and address.startswith("unix:"):
            raise InvalidArgumentError(f"the address is {address!r}, expected HOST:PORT with TLS")
        if token is None:
            return Target(address, tls, balance, "")
        if not re.fullmatch(r"[!-~]{1,4096}", token := token.removeprefix("\ufeff").strip()):
            raise InvalidArgumentError("the token is not one word of up to 4096 ASCII characters")
        return Target(address, tls, balance, token)

    @property
    def socket_path(self) -> bytes | None:
        """None unless the address is a Unix socket's."""
        if not self.address.startswith("unix:"):
            return None
        return urllib.parse.unquote_to_bytes(self.address.removeprefix("unix:").removeprefix("//"))


def _socket_address(path: str | os.PathLike[str]) -> str:
    return f"unix:{urllib.parse.quote(os.fsencode(path))}"  # gRPC reads it as a URI.


def choose_address(given: str | os.PathLike[str] | None) -> str:
    """By default $TENSORMILL_ADDRESS, else the server's default socket if it exists, else TCP."""
    if address := given or os.environ.get("TENSORMILL_ADDRESS"):
        if not isinstance(address, str) or address.startswith(("/", ".")):
            return _socket_address(address)
        if address.startswith(("http://", "https://", "grpc://")):
            raise InvalidArgumentError(
                f"the address is {address!r}, expected HOST:PORT or unix:PATH"
            )
        return address
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    directory = Path(runtime or f"/tmp/tensormill-{os.getuid()}")
    with contextlib.suppress(OSError):
        # Any user can make that name in /tmp, and would then be sent our tensors.
        trusted = runtime or directory.lstat().st_uid == os.getuid()
        if trusted and (path := directory / "tensormill.sock").is_socket():
            return _socket_address(path)
    return "127.0.0.1:50051"
