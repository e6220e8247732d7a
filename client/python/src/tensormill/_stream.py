"""A gRPC stream that the calling thread drives, one request at a time.

grpcio's public streams pass every message through two more Python threads, which doubles the time
of a call. So this file, and no other, uses the layer below: the segregated calls that grpcio's own
blocking methods are made of.
"""

import math
import time
from typing import Any

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from tensormill._errors import TensormillError, UnavailableError, from_status

_READY = grpc.ChannelConnectivity.READY.value[0]
_STATUS, _ROUND_TRIP = "status", "round_trip"


def is_connected(channel: Any) -> bool:
    return bool(channel._channel.check_connectivity_state(False) == _READY)


class Stream:
    """Not thread-safe, but for `cancel`. It must be closed. `expiry` is by `time.monotonic`."""

    def __init__(self, channel: Any, method: str, expiry: float, metadata: Any) -> None:
        self.expiry = expiry
        self._failure: TensormillError | None = None
        batches = [
            ([cygrpc.SendInitialMetadataOperation(metadata, 0)], None),
            ([cygrpc.ReceiveInitialMetadataOperation(0)], None),
            ([cygrpc.ReceiveStatusOnClientOperation(0)], _STATUS),
        ]
        wall = time.time() + expiry - time.monotonic() if expiry < math.inf else None
        flags = cygrpc.PropagationConstants.GRPC_PROPAGATE_DEFAULTS
        self._call = channel._channel.segregated_call(
            flags, method.encode(), None, wall, None, None, batches
        )

    def round_trip(self, request: bytes) -> bytes:
        """The reply. If the stream ends first, raises its status."""
        batch = (cygrpc.SendMessageOperation(request, 0), cygrpc.ReceiveMessageOperation(0))
        if self._call.operate(batch, _ROUND_TRIP):
            self._wait_for(_ROUND_TRIP)
            reply: bytes | None = batch[1].message()
            if reply is not None:
                return reply
        if self._failure is None:
            self._wait_for(_STATUS)
        raise self._failure or AssertionError("the stream ended with no status")

    def is_open(self) -> bool:
        """Takes in what happened while the stream was not in use."""
        return self._catch_up() and self._failure is None

    def cancel(self) -> None:
        self._call.cancel(cygrpc.StatusCode.cancelled, "the call was cancelled")

    def close(self) -> None:
        """grpcio frees a call once its last event is taken. An exception within it can lose one."""
        self.cancel()
        for pause_seconds in (0, 0, *[0.001] * 1000):
            if not self._catch_up():
                return
            time.sleep(pause_seconds)

    def _catch_up(self) -> bool:
        """Handles the events that are ready, by way of an empty batch. False once all are over."""
        marker = object()
        if not self._call.operate((), marker):
            return False
        self._wait_for(marker)
        return True

    def _wait_for(self, tag: object) -> None:
        while True:
            event = self._call.next_event()
            if event.tag is _STATUS:
                status = event.batch_operations[0]
                self._failure = (
                    from_status(status.code(), status.details())
                    if status.code() != 0
                    else UnavailableError("the server ended the stream")
                )
            if event.tag is tag:
                return
