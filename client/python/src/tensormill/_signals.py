"""Turns an exception from a signal handler, such as KeyboardInterrupt, into a cancellation.

grpcio never frees a call in which such an exception is raised, and its connection then stays open
for good. So during a gRPC call the handlers still run, but what they raise waits for its end.
"""

import _signal  # type: ignore[import-not-found]  # `signal`, less enums that cost 50 µs a call.
import ctypes
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_SIGNALS = sorted(_signal.valid_signals())
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_char * 256  # Room for any system's `struct sigaction`.


def _set_handler(number: int, handler: Any) -> None:
    """Changes only Python's record, and so keeps any flags or handler that C code has set."""
    _sigaction(number, None, action := _Action())
    _signal.signal(number, handler)
    _sigaction(number, action, None)


def uninterrupted(work: Callable[[], T], cancel: Callable[[], object]) -> T:
    """`work()`, which `cancel` must bring to a prompt end."""
    if threading.current_thread() is not threading.main_thread():  # Handlers run only there.
        return work()
    found = zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True)
    handlers = {number: handler for number, handler in found if callable(handler)}
    raised: list[BaseException] = []
    working = True

    def hold_back(number: int, frame: Any) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as error:
            if not working:
                raise
            raised.append(error)
            cancel()

    try:
        for number in handlers:
            _set_handler(number, hold_back)
        return work()
    finally:
        working = False
        for number, handler in handlers.items():
            if _signal.getsignal(number) is hold_back:  # A handler may have set another.
                _set_handler(number, handler)
        if raised:
            raise raised.pop() from None
