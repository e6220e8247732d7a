"""Gives each call a connection, and decides what may be sent again when one is lost."""

import contextlib
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import numpy as np

from tensormill import _forecast, _fork, _results, _schema, _wire  # noqa: F401  # `_fork` sets its hooks.
from tensormill._access import Target
from tensormill._binding import Learned
from tensormill._connection import Connection
from tensormill._deadline import Deadline, complete
from tensormill._direct import DirectConnection
from tensormill._errors import InvalidArgumentError, UnavailableError
from tensormill._memfd import Memfd, unless_refused
from tensormill._operands import Destination, Fill, Resident
from tensormill._pool import Pool
from tensormill._repeat import repeat
from tensormill._results import Network
from tensormill._run import run
from tensormill._transfer import BoundRequest, Outcome
from tensormill._wire import Header

T = TypeVar("T")

_RECONNECT_SECONDS = 0.05
_NO_NETWORK = _wire.condition([0])  # None that is loaded meanwhile has this signature.


def _close_all(idle: list[Connection]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop().close()


def _release(idle: list[Connection], pool: Pool | None) -> None:
    _close_all(idle)
    if pool is not None:
        pool.close()


def _stand_in(out: Destination) -> Destination:
    """Asks for a result of the same type as `out` does, but changes nothing."""
    if isinstance(out, Resident) and isinstance(out.initial, Fill) and not out.append:
        return np.empty(out.initial.shape, out.initial.dtype)
    return np.empty(out.shape, out.dtype) if isinstance(out, np.ndarray) else None


class Dispatcher:
    """Thread-safe: a call has a connection to itself, and takes it from the idle in one step."""

    def __init__(self, target: Target, pool: Pool | None, wait_for_server: float) -> None:
        self.target = target
        self.pool = pool
        self.per_thread = threading.local()
        self._wait_for_server = wait_for_server
        self._idle: list[Connection] = []
        # What the server last said, each with the condition under which it still holds.
        self._networks: dict[str, tuple[Network, bytes]] = {}
        self._dtypes: dict[bytes, Learned] = {}
        self._closed = False
        weakref.finalize(self, _release, self._idle, pool)  # Results keep the pool alive.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has only the settings. It makes its own connections and memory."""
        return Dispatcher, (self.target, self.pool, self._wait_for_server)

    def close(self) -> None:
        self._closed = True
        _release(self._idle, self.pool)

    async def call(
        self, method: str, deadline: Deadline, *, writes: bool = False, **fields: Any
    ) -> Any:
        """The reply of a method of TensorService to a request with these fields."""
        request = _schema.encode(_schema.message(f"{method}Request"), **fields)

        def work(connection: Connection, deadline: Deadline) -> Awaitable[bytes]:
            connection.sent, connection.writing = False, writes
            return connection.call(method, request, deadline)

        return _schema.message(f"{method}Response").FromString(await self.connected(work, deadline))

    async def is_serving(self, deadline: Deadline) -> bool:
        return bool(await self.connected(lambda c, _: c.is_serving(deadline), deadline))

    async def plan(self, request: BoundRequest, deadline: Deadline) -> list[Header]:
        outputs = (await self.connected(_forecast.plan, deadline, request))[0]
        return [header for header, _ in outputs]

    async def dtype(
        self, request: BoundRequest, deadline: Deadline, options: bytes | None
    ) -> Learned:
        """That of the first output. With `options`, the request may be run to learn it."""
        if (learned := self._dtypes.get(key := _forecast.plan_key(request))) is None:
            try:
                outputs, _, _, details = await self.connected(_forecast.plan, deadline, request)
                dtype = outputs[0][0].dtype
            except InvalidArgumentError:
                # A plan has to guess the sizes of a network's results, and may fail for that alone.
                if options is None or not request[0].has_network:
                    raise
                harmless = request[0], request[1], list(map(_stand_in, request[2]))
                results, (details, _, _), _ = await self.connected(run, deadline, harmless, options)
                dtype = np.dtype(results[0].dtype)
            learned = dtype, _wire.condition(_schema.RunResponse.FromString(details).signatures)
            if all(s.declared_dtype is not None for s in request[1] if isinstance(s, Resident)):
                if len(self._dtypes) >= _forecast.MAX_FORECASTS:
                    self._dtypes.clear()
                self._dtypes[key] = learned
        return learned

    async def network(self, name: str, deadline: Deadline) -> tuple[Network | None, bytes]:
        """None if the server has not loaded one of this name. Beside it is the condition."""
        if (known := self._networks.get(name)) is None:
            listed = (await self.call("GetServerInfo", deadline)).networks
            self._networks = found = {
                n.name: (_results.network(n), _wire.condition([n.signature]))
                for n in listed
                if n.outputs
            }
            return found.get(name) or (None, _NO_NETWORK)
        return known

    def forget_networks(self) -> None:
        self._networks, self._dtypes = {}, {}

    def run_blocking(self, deadline: Deadline, request: BoundRequest, options: bytes) -> Outcome:
        may_repeat = True
        try:
            connection = self._idle.pop()
        except IndexError:
            pass
        else:
            try:
                if (
                    type(connection) is DirectConnection
                    and not connection.broken
                    and (outcome := repeat(connection, deadline, request, options))
                ):
                    return outcome
            except UnavailableError as error:
                self._check_loss(connection, error, may_repeat)
                may_repeat = False
            finally:
                self._give_back(connection)
        return complete(self.connected(run, deadline, request, options, may_repeat=may_repeat))

    async def connected(
        self,
        work: Callable[..., Awaitable[T]],
        deadline: Deadline,
        *arguments: Any,
        may_repeat: bool = True,
    ) -> T:
        """`work(connection, deadline, *arguments)`, and once more if the connection is lost."""
        while True:
            try:
                connection = self._idle.pop() if may_repeat else None
            except IndexError:
                connection = None
            if connection is None or connection.broken:  # As those are that a child inherits.
                connection = await self._connect(deadline)
            try:
                connection.writing = False
                return await work(connection, deadline, *arguments)
            except UnavailableError as error:
                self._check_loss(connection, error, may_repeat)
                may_repeat = False
            finally:
                self._give_back(connection)

    def _check_loss(
        self, connection: Connection, error: UnavailableError, may_repeat: bool
    ) -> None:
        """Raises unless the connection was lost under a request that may be sent again."""
        if connection.broken:
            _close_all(self._idle)
            if connection.writing and connection.sent:
                raise UnavailableError(
                    f"{error}. The request may have changed a resident tensor, "
                    "so it was not sent again."
                ) from None
        if not (connection.broken and may_repeat):
            raise error

    def _give_back(self, connection: Connection) -> None:
        if connection.broken or self._closed:
            return connection.close()
        self._idle.append(connection)
        if connection.dropped:
            self._tidy(connection)

    def _tidy(self, connection: Connection) -> None:
        """Detaches dropped memory. If a call has the connection, that does so when it ends."""
        try:
            self._idle.remove(connection)
        except ValueError:
            return
        connection.detach_dropped()
        self._give_back(connection)

    async def _connect(self, deadline: Deadline) -> Connection:
        if self._closed:
            raise InvalidArgumentError("the client is closed")
        give_up = min(time.monotonic() + self._wait_for_server, deadline.expiry)
        while True:
            try:
                return await self._connect_directly(deadline) or await self._fall_back(deadline)
            except UnavailableError as error:
                if time.monotonic() + _RECONNECT_SECONDS > give_up:
                    raise UnavailableError(
                        f"cannot connect to {self.target.address}. "
                        f"Is tensormill-server running? ({error})"
                    ) from None
            await deadline.sleep(_RECONNECT_SECONDS)

    async def _connect_directly(self, deadline: Deadline) -> Connection | None:
        """None where the direct protocol is not offered."""
        if (path := self.target.socket_path) is None or self.target.balance:
            return None
        probe = None
        if self.pool is not None:
            with unless_refused():
                probe = Memfd(0)
        with contextlib.ExitStack() as unless_greeted:
            connection = DirectConnection(weakref.WeakMethod(self._tidy))
            unless_greeted.callback(connection.close)
            descriptor = None if probe is None else probe.descriptor
            if (
                passed := await connection.greet(path, self.target.token, descriptor, deadline)
            ) is None:
                return None
            unless_greeted.pop_all()
        connection.pool = self.pool if passed else None
        return connection

    async def _fall_back(self, deadline: Deadline) -> Connection:
        # Only now, because grpcio takes long to load and starts threads.
        from tensormill._grpc import GrpcConnection

        with contextlib.ExitStack() as unless_needed:
            connection = GrpcConnection(self.target)
            unless_needed.callback(connection.close)
            await connection.call("GetServerInfo", b"", deadline)
            # The greeting may have reached a server that was dying, and this call its successor.
            if direct := await self._connect_directly(deadline):
                return direct
            unless_needed.pop_all()
        return connection
