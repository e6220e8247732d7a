"""What the two transports have in common."""

import abc
from collections.abc import Sequence
from typing import Any

from tensormill._deadline import Deadline
from tensormill._errors import ResourceExhaustedError
from tensormill._pool import Pool
from tensormill._transfer import Transfer
from tensormill._wire import Buffer, Response

_MAX_MESSAGE_BYTES = (1 << 31) - 1  # Protobuf's limit.


def message_size(parts: Sequence[Buffer]) -> int:
    if (size := sum(map(len, parts))) > _MAX_MESSAGE_BYTES:
        raise ResourceExhaustedError(
            f"the request has {size} bytes, expected under 2 GiB: use shared memory"
        )
    return size


class Connection(abc.ABC):
    """Carries one call at a time. A connection that is lost raises UnavailableError.

    broken: whether a call was cut short, which makes this unfit for another.
    sent: whether the server may have run the latest request.
    writing: whether the latest request may change a resident tensor.
    pool: None unless the server can be given this process's segments.
    dropped: the numbers of attached memory that this process has let go of.
    forecasts: what is known of this server's answers. See `_forecast`.
    """

    def __init__(self) -> None:
        self.broken = self.sent = self.writing = False
        self.pool: Pool | None = None
        self.dropped: list[int] = []
        self.forecasts: dict[object, Any] = {}

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    async def call(self, method: str, request: bytes, deadline: Deadline) -> bytes:
        """The reply of a method of TensorService."""

    @abc.abstractmethod
    async def run(self, transfer: Transfer, deadline: Deadline) -> Response: ...

    @abc.abstractmethod
    async def is_serving(self, deadline: Deadline) -> bool: ...

    def refresh(self) -> None:  # noqa: B027
        """Forgets what may have changed with the server, if that can restart unnoticed."""

    def detach_dropped(self) -> None:  # noqa: B027
        """Has the server let go of `dropped`, without waiting."""
