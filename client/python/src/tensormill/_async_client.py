"""The client for asyncio."""

import asyncio
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from tensormill._base_client import (
    BaseClient,
    Pending,
    Result,
    as_network_result,
    as_reply,
    as_resident,
    latest,
)
from tensormill._deadline import Deadline, LoopDeadline, no_reply
from tensormill._errors import InvalidArgumentError, StaleError
from tensormill._networks import NetworkInputs, NetworkOut, network_call
from tensormill._operands import Array, Destination, Operand, Resident, SupportsDLPack
from tensormill._pipeline_file import FileOptions, FreeAxes
from tensormill._request import Inputs, Outputs, Request
from tensormill._results import (
    Detections,
    Images,
    Regions,
    ReloadReport,
    Reply,
    ResidentInfo,
    SegmentInfo,
    Selection,
    ServerInfo,
    TensorType,
)
from tensormill._run import run
from tensormill._transfer import BoundRequest, Outcome

T = TypeVar("T")

# Each has a connection and a thread in the server, and more would only wait there.
MAX_ASYNC_CALLS = 32


async def _acquire_in_time(slots: asyncio.Semaphore, timeout: float) -> None:
    """Not `wait_for`, which before Python 3.12 loses a cancellation that comes with the slot."""
    turn = asyncio.ensure_future(slots.acquire())
    try:
        await asyncio.wait([turn], timeout=timeout)
        if not turn.done():
            raise no_reply()
    except BaseException:
        if not turn.cancel() and not turn.cancelled():
            slots.release()
        raise
    turn.result()


class AsyncClient(
    BaseClient[
        Pending[Result], Pending[Selection], Pending[Detections], Pending[Images], Pending[Regions]
    ]
):
    """`Client` for asyncio: each call that talks to the server is awaited.

    Any number of tasks may share one. Their calls run at the same time, in no fixed order, and
    wait on the event loop.
    """

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._dispatcher.close()

    def _slots(self) -> asyncio.Semaphore:
        """A semaphore serves one loop, and a thread runs one loop at a time."""
        mine, loop = self._dispatcher.per_thread, asyncio.get_running_loop()
        if getattr(mine, "loop", None) is not loop:
            mine.loop, mine.slots = loop, asyncio.Semaphore(MAX_ASYNC_CALLS)
        return cast(asyncio.Semaphore, mine.slots)

    async def _do(self, work: Callable[..., Pending[T]], *arguments: Any) -> T:
        timeout, slots = self._options.timeout, self._slots()
        deadline = LoopDeadline(timeout)
        if timeout < math.inf and slots.locked():
            await _acquire_in_time(slots, timeout)
        else:
            await slots.acquire()
        try:
            return await work(deadline, *arguments)
        finally:
            slots.release()

    async def _run(
        self, bind: Callable[..., Pending[BoundRequest]], what: Any, *arguments: Any
    ) -> Outcome:
        async def work(deadline: Deadline) -> Outcome:
            attempts, options = 0, self._encoded_options
            while True:
                bound = None
                try:
                    bound = await bind(deadline, what, *arguments)
                    return await self._dispatcher.connected(run, deadline, bound, options)
                except (StaleError, InvalidArgumentError) as error:
                    attempts += 1
                    if not self._may_bind_anew(what, error, attempts, bound is not None):
                        raise

        latest.set(None)
        outcome = await self._do(work)
        latest.set(outcome[1])
        return outcome

    async def _one(self, op: bytes, operands: Sequence[Any], out: Destination) -> Result:
        return (await self._run(self._bind_op, op, operands, (out,)))[0][0]

    async def _several(
        self, kind: Callable[..., T], op: bytes, operands: Sequence[Any], out: Sequence[Any]
    ) -> T:
        return kind(*(await self._run(self._bind_op, op, operands, out))[0])

    async def run(
        self,
        request: Request | str,
        inputs: Inputs = (),
        *,
        out: Outputs | None = None,
        state_key: str = "",
    ) -> Reply:
        return as_reply(await self._run(self._bind, request, inputs, out, state_key))

    async def model(
        self,
        name: str,
        inputs: NetworkInputs,
        *,
        outputs: str | Sequence[str] | None = None,
        max_size: int = 0,
        out: NetworkOut = None,
    ) -> Result:
        call, operands = network_call(name, inputs, outputs, max_size)
        return as_network_result(await self._run(self._bind_network, call, operands, out), outputs)

    async def plan(
        self, request: Request | str, inputs: Inputs = (), *, state_key: str = ""
    ) -> list[TensorType]:
        return await self._do(self._plan, request, inputs, state_key)

    async def save_pipeline(
        self,
        path: str | os.PathLike[str],
        request: Request,
        inputs: Inputs = (),
        *,
        free_axes: FreeAxes | None = None,
        description: str = "",
        state_key: str = "",
    ) -> None:
        options = FileOptions(free_axes or {}, description, state_key)
        await self._do(self._save_pipeline, path, request, inputs, options)

    async def put_resident(self, resident: Resident | str, value: Operand) -> ResidentInfo:
        return cast(ResidentInfo, await self._one(b"", (value,), as_resident(resident)))

    async def get_resident(
        self, resident: Resident | str, *, out: Array | SupportsDLPack | None = None
    ) -> Result:
        return await self._one(b"", (as_resident(resident),), out)

    async def list_residents(self, prefix: str = "") -> list[ResidentInfo]:
        return await self._do(self._list_residents, prefix)

    async def delete_resident(self, resident: Resident | str) -> None:
        await self._do(self._delete_resident, resident)

    async def stat_segments(self, *names: str) -> dict[str, SegmentInfo]:
        return await self._do(self._stat_segments, names)

    async def info(self) -> ServerInfo:
        return await self._do(self._info)

    async def reload(self, *, timeout: float = math.inf) -> ReloadReport:
        return await self.with_options(timeout=timeout)._do(self._reload)

    async def is_serving(self) -> bool:
        return await self._do(self._is_serving)
