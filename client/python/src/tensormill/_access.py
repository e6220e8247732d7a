"""Where the server is, and what it takes to be let in."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import grpc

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

    def _credentials(self) -> grpc.ChannelCredentials:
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
        paths = (self.ca, self.key, self.cert)
        return grpc.ssl_channel_credentials(*(Path(p).read_bytes() if p else None for p in paths))


@dataclass(frozen=True)
class Target:
    address: str
    tls: Tls | None
    balance: bool
    metadata: tuple[tuple[str, str], ...] = field(repr=False)

    @staticmethod
    def of(address: str, tls: Tls | None, token: str | None, balance: bool) -> "Target":
        if tls is not None and address.startswith("unix:"):
            raise InvalidArgumentError(f"the address is {address!r}, expected HOST:PORT with TLS")
        if token is None:
            return Target(address, tls, balance, ())
        if not re.fullmatch(r"[!-~]{1,4096}", token := token.removeprefix("\ufeff").strip()):
            raise InvalidArgumentError("the token is not one word of up to 4096 ASCII characters")
        return Target(address, tls, balance, (("authorization", f"Bearer {token}"),))

    def channel(self, options: Any) -> grpc.Channel:
        if self.balance:
            options = (*options, ("grpc.lb_policy_name", "round_robin"))
        if self.tls is None:
            return grpc.insecure_channel(self.address, options)
        return grpc.secure_channel(self.address, self.tls._credentials(), options)
